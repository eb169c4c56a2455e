//! `explain` is checked against the naive matcher, on random policies.

use std::collections::BTreeSet;

use proptest::{collection::vec, prelude::*};

use super::*;
use crate::tables::tests::{generate, naive};

proptest! {
    #![proptest_config(generate::config(1000))]

    #[test]
    fn explain_agrees_with_the_naive_matcher(
        policies in generate::policies(),
        targets in vec(generate::target(), 20),
    ) {
        let explainer = Explainer::new(&policies).unwrap();
        for (path, own) in targets {
            let Ok(file) = PseudoFile::named(&path, own) else { continue };
            let found = explainer.rules_for(&file);
            for policy in &policies {
                let (mut rules, mut expected) = (Vec::new(), Vec::new());
                for blocking in Blocking::ALL {
                    let deciding = naive::deciding_rules(policy, &path, own, blocking);
                    for mode in [Mode::Enforce, Mode::Audit] {
                        let in_mode = deciding.iter().filter(|it| it.options.mode == mode);
                        let mut limits: Vec<_> = in_mode.flat_map(|it| it.action.limits()).collect();
                        limits.sort_unstable();
                        limits.dedup_by(|later, kept| kept.0 == later.0 || kept.0 == Kind::Deny);
                        expected.extend(limits);
                    }
                    rules.extend(deciding);
                }

                let of_policy = || found.iter().filter(|it| it.0.name == policy.name).map(|it| it.1);
                let limits: BTreeSet<_> = of_policy().flat_map(|it| it.action.limits()).collect();
                prop_assert_eq!(limits, BTreeSet::from_iter(expected), "{}", path);
                prop_assert_eq!(of_policy().count() == 0, rules.is_empty(), "{}", path);
                prop_assert!(of_policy().all(|it| rules.contains(&it.rule)), "{}", path);
            }
        }
    }
}
