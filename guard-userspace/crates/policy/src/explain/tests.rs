use std::collections::BTreeSet;

use guard_common::limits::verdict::Kind;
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
            let decisions = explainer.decisions(&file);
            for policy in &policies {
                let (mut rules, mut expected) = (Vec::new(), Vec::new());
                for blocking in Blocking::ALL {
                    let deciders = naive::deciders(policy, &path, own, blocking);
                    for mode in [Mode::Enforce, Mode::Audit] {
                        let in_mode = deciders.iter().filter(|it| it.manner.mode == mode);
                        let mut limits: Vec<_> = in_mode.flat_map(|it| it.action.limits()).collect();
                        limits.sort_unstable();
                        limits.dedup_by(|later, kept| kept.0 == later.0 || kept.0 == Kind::Deny);
                        expected.extend(limits);
                    }
                    rules.extend(deciders);
                }

                let its = || decisions.iter().filter(|it| it.policy.name == policy.name);
                let limits: BTreeSet<_> = its().flat_map(|it| it.decider.action.limits()).collect();
                prop_assert_eq!(limits, BTreeSet::from_iter(expected), "{}", path);
                prop_assert_eq!(its().count() == 0, rules.is_empty(), "{}", path);
                prop_assert!(its().all(|it| rules.contains(&it.decider.rule)), "{}", path);
            }
        }
    }
}
