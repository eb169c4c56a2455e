//! Policies at the stated limits compile, and those past the budget are refused.

use std::time::Instant;

use guard_common::matcher::keys::NameHash;

use super::*;

/// A name that shares next to nothing with its neighbours.
fn name(seed: usize) -> String {
    let hash = NameHash::of(&seed.to_le_bytes()).0;
    let letter = |at: usize| char::from(b'a' + (hash >> (5 * at) & 31) as u8 % 26);
    (0..10).map(letter).collect()
}

fn ordinary_path(seed: usize) -> String {
    let name = name(seed);
    match seed % 8 {
        0 => format!("/proc/*/{name}"),
        1 => format!("/proc/self/{name}"),
        2 => format!("/proc/sys/net/*/{name}"),
        3 => format!("/proc/sys/kernel/{name}*"),
        4 => format!("/sys/devices/**/{name}"),
        5 => format!("/sys/module/{name}/**"),
        6 => format!("/sys/fs/cgroup/**/{name}"),
        _ => format!("/sys/kernel/mm/{name}"),
    }
}

/// 256 policies that include `baseline`, with 16 rules and a cgroup each.
fn at_the_limits() -> Vec<Policy> {
    let one = |seed: usize| {
        let action = [Action::Deny, max_bytes(1 + seed as u64)][usize::from(seed % 3 == 1)];
        rule(&name(seed), &[&ordinary_path(seed)], action)
    };
    let numbered = |index: usize| {
        let cgroup = format!("/system.slice/{}*.service", name(index));
        Policy {
            workloads: vec![Selector::Cgroup(CgroupPattern::parse(&cgroup).unwrap())],
            ..with_baseline(&name(index), (16 * index..).take(16).map(one).collect())
        }
    };
    (0..MAX_POLICIES).map(numbered).collect()
}

fn denying(paths: impl Iterator<Item = String>) -> Vec<Policy> {
    let one = |(index, path): (usize, String)| rule(&name(index), &[&path], Action::Deny);
    vec![policy("p", paths.enumerate().map(one).collect())]
}

/// Policies that each exhaust a different part of the budget.
fn over_budget() -> [(&'static str, Vec<Policy>); 4] {
    let everything = |index: usize| {
        let mut policy = crossing(index);
        let cap = max_bytes(1 + index as u64);
        policy.rules.push(rule("all", &["/sys/**"], cap));
        policy
    };
    [
        (
            "subsets",
            denying((0..40).map(|it| format!("/proc/*{}*", &name(it)[..2]))),
        ),
        (
            "wide subsets",
            denying((0..4096).map(|it| format!("/sys/**/*{}*", name(it)))),
        ),
        (
            "long names",
            denying((0..4096).map(|it| format!("/proc/{}", name(it).repeat(25)))),
        ),
        ("file rules", (0..MAX_POLICIES).map(everything).collect()),
    ]
}

/// Directories and leaves that combine into a great many classes of file.
fn crossing(index: usize) -> Policy {
    let one = |seed: usize| {
        let name = name(seed);
        let path = match seed % 2 {
            0 => format!("/sys/{}/*", &name[..2]),
            _ => format!("/sys/*/{}", &name[..2]),
        };
        rule(&name, &[&path], Action::Deny)
    };
    policy(&name(index), (16 * index..).take(16).map(one).collect())
}

#[test]
fn the_stated_limits_fit_in_three_mebibytes() {
    let mut policies = at_the_limits();
    let compiled = compile(&policies, &CompileOptions::default()).unwrap();
    assert!(
        compiled.words.len() * 8 < 3 << 20,
        "{}",
        compiled.words.len()
    );
    let last = file(PathRoot::Sys, &format!("kernel/mm/{}", name(4095)));
    assert_eq!(reached(&compiled, 256, &last, false, 0), Some(Kind::Deny));
    assert_eq!(reached(&compiled, 255, &last, false, 0), None);

    policies.push(policy("one-more", Vec::new()));
    let refusal = compile(&policies, &CompileOptions::default()).unwrap_err();
    assert_eq!(refusal.code, "policy.too-many-policies");
}

#[test]
fn words_in_one_rule_do_not_multiply() {
    let paths: Vec<_> = (0..200)
        .map(|it| format!("/sys/devices/**/*{}*", name(it)))
        .collect();
    let paths: Vec<_> = paths.iter().map(String::as_str).collect();
    let policies = [with_baseline(
        "p",
        vec![rule("words", &paths, Action::Deny)],
    )];
    let compiled = compile(&policies, &CompileOptions::default()).unwrap();
    let limit_at = |path: String| reached(&compiled, 1, &file(PathRoot::Sys, &path), false, 0);
    assert_eq!(
        limit_at(format!("devices/a/b/x{}y", name(199))),
        Some(Kind::Deny)
    );
    assert_eq!(limit_at(format!("devices/{}/b", name(199))), None);
    assert_eq!(limit_at(format!("devices/a/{}", name(200))), None);
}

#[test]
fn a_policy_over_budget_is_refused_with_its_place() {
    for (kind, policies) in over_budget() {
        let refusal = compile(&policies, &CompileOptions::default())
            .map(drop)
            .expect_err(kind);
        assert_eq!(refusal.code, "policy.too-complex", "{kind}");
        assert!(
            refusal.cause.starts_with("test.yaml:7: with `/"),
            "{refusal}"
        );
    }
}

#[test]
fn a_built_in_pattern_is_not_blamed_for_the_budget() {
    let dir = |it| format!("/sys/devices/*{}*/**", &name(it)[..4]);
    let mut policies = denying((0..20).map(dir));
    policies[0].include.push(builtin::baseline());
    let refusal = compile(&policies, &CompileOptions::default()).unwrap_err();
    assert!(refusal.cause.starts_with("test.yaml:7: "), "{refusal}");
}

#[test]
#[ignore = "a benchmark: cargo test --release -p guard-policy compile_times -- --ignored --nocapture"]
fn compile_times() {
    let ordinary = [
        ("baseline", vec![with_baseline("a", Vec::new())]),
        ("4,096 patterns", at_the_limits()),
    ];
    for (kind, policies) in ordinary.into_iter().chain(over_budget()) {
        let timed = |_| {
            let start = Instant::now();
            let outcome = compile(&policies, &CompileOptions::default());
            let kib = outcome.map(|it| it.words.len() / 128).map_err(|it| it.code);
            (start.elapsed(), kib)
        };
        let (time, kib) = (0..5).map(timed).min().unwrap();
        let status = procfs::process::Process::myself()
            .unwrap()
            .status()
            .unwrap();
        let peak = status.vmhwm.unwrap() >> 10;
        println!("{kind}: {time:.1?}, table {kib:?} KiB, peak memory so far {peak} MiB");
    }
}
