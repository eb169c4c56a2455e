//! The table and the patterns are checked against the naive matcher, on random policies.

use guard_common::matcher::{flag, search};
use proptest::{array::uniform7, collection::vec, prelude::*, sample::select};

use super::{generate::*, naive, *};

fn compiled(policies: &[Policy]) -> Compiled {
    compile(policies, &host()).unwrap()
}

fn usage() -> impl Strategy<Value = Usage> {
    uniform7(0..7_u64).prop_map(
        |[bytes, sequential, retained, walked, memory, disk, discarded]| Usage {
            bytes,
            sequential,
            retained,
            walked,
            memory,
            disk,
            discarded,
        },
    )
}

proptest! {
    #![proptest_config(config(2000))]

    /// The look-up goes through the prefilter, so this also shows that the
    /// prefilter hides no match.
    #[test]
    fn the_table_decides_as_the_naive_matcher_does(
        policies in policies(),
        reads in vec((target(), select(&Blocking::ALL[..]), usage(), any::<u64>()), 20),
    ) {
        let compiled = compiled(&policies);
        let table = compiled.words.as_slice();
        for ((path, own), blocking, usage, chosen) in reads {
            let selected = || compiled.loaded().filter(|(index, _)| chosen >> (index % 61) & 3 != 0);
            let mut limits = Vec::new();
            for (index, policy) in selected() {
                for rule in naive::deciding_rules(policy, &path, own, blocking) {
                    let refuses = rule.options.mode == Mode::Enforce;
                    let found = rule.action.limits();
                    limits.extend(found.map(|(kind, bytes)| (bytes, kind, index, rule_id(rule), refuses)));
                }
            }
            let selected = set(selected().map(|(index, _)| index));
            let rules = compiled.file_rules(&identity(&path), own, blocking);
            let watched = rules != 0 && search::is_restricted(table, rules, &selected);
            prop_assert_eq!(watched, !limits.is_empty(), "{}", path);
            if !watched {
                continue;
            }
            let may_refuse = search::may_refuse(table, rules, &selected);
            prop_assert_eq!(may_refuse, limits.iter().any(|it| it.4), "{}", path);
            limits.retain(|(bytes, kind, ..)| usage.of(*kind) >= *bytes);
            for skipped in [0, flag::AUDITED_RULE] {
                limits.retain(|it| it.4 || skipped == 0);
                let found = strictest_reached(table, rules, &selected, &usage, skipped).map(|it| {
                    let refuses = it.flags(table) & flag::AUDITED_RULE == 0;
                    (it.limit(table), it.kind(table), it.policy, it.rule_id(table), refuses)
                });
                prop_assert_eq!(found.map(|it| it.0), limits.iter().map(|it| it.0).min(), "{}", path);
                prop_assert!(found.is_none_or(|it| limits.contains(&it)), "{}", path);
            }
        }
    }

    #[test]
    fn cgroups_are_selected_as_the_naive_matcher_does(
        patterns in vec((cgroup_pattern(), cgroup_pattern()), 1..4),
        cgroups in vec(cgroup(), 10),
    ) {
        let policies: Vec<Policy> = (0..).zip(&patterns).map(|(index, (include, exclude))| Policy {
            workloads: vec![Selector::Cgroup(include.clone())],
            exclude: vec![Selector::Cgroup(exclude.clone())],
            ..policy(&format!("p{index}"), Vec::new())
        }).collect();
        let compiled = compiled(&policies);
        for path in cgroups {
            let found = compiled.cgroup_selection(path.as_bytes());
            for (index, (include, exclude)) in (1..).zip(&patterns) {
                for (pattern, set) in [(include, found.include), (exclude, found.exclude)] {
                    let expected = naive::cgroup_matches(&pattern.to_string(), &path);
                    prop_assert_eq!(set.contains(index), expected, "{} {}", pattern, path);
                    prop_assert_eq!(pattern.selects(path.as_bytes()), expected);
                }
            }
        }
    }

    #[test]
    fn covers_and_overlaps_hold_for_every_path(
        patterns in vec(pattern(), 4),
        targets in vec(target(), 20),
    ) {
        for (path, own) in targets {
            let names: Vec<&[u8]> = path.split('/').skip(1).map(str::as_bytes).collect();
            let matches = |it: &Pattern| naive::file_matches(&it.to_string(), &path, own);
            for one in &patterns {
                prop_assert_eq!(one.matches(&names, own), matches(one), "{} {}", one, path);
                for two in patterns.iter().filter(|two| matches(two)) {
                    prop_assert!(matches(one) || !one.covers(two), "{} {} {}", one, two, path);
                    prop_assert!(!matches(one) || one.overlaps(two), "{} {} {}", one, two, path);
                }
            }
        }
    }
}
