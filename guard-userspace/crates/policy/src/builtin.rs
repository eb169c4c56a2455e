//! The policies in `policies/` that are compiled into the binary.

use std::sync::{Arc, LazyLock};

use crate::{
    diagnostic::Diagnostics,
    model::{RuleSet, SourcePlace},
    read::{IncludableSets, LintOptions, Loaded, Parser},
};

pub struct Embedded {
    pub name: &'static str,
    pub text: &'static str,
}

pub const DEFAULT: Embedded = Embedded {
    name: "default",
    text: include_str!("../../../../policies/default.yaml"),
};
pub const CODING_AGENTS: Embedded = Embedded {
    name: "coding-agents",
    text: include_str!("../../../../policies/examples/coding-agents.yaml"),
};
const BASELINE: Embedded = Embedded {
    name: "baseline",
    text: include_str!("../../../../policies/baseline.yaml"),
};
const STRICT: Embedded = Embedded {
    name: "strict",
    text: include_str!("../../../../policies/strict.yaml"),
};

pub const SETS: [Embedded; 2] = [BASELINE, STRICT];
pub const SET_NAMES: [&str; 2] = [BASELINE.name, STRICT.name];
pub const INCLUDABLE: IncludableSets = &[(BASELINE.name, baseline), (STRICT.name, strict)];

/// The rule set that `include` calls `name`.
pub fn set(name: &str) -> Option<Arc<RuleSet>> {
    INCLUDABLE.iter().find(|it| it.0 == name).map(|it| it.1())
}

fn strict() -> Arc<RuleSet> {
    static STRICT_SET: LazyLock<Arc<RuleSet>> = LazyLock::new(|| STRICT.rule_set());
    Arc::clone(&STRICT_SET)
}

pub fn baseline() -> Arc<RuleSet> {
    static BASELINE_SET: LazyLock<Arc<RuleSet>> = LazyLock::new(|| BASELINE.rule_set());
    Arc::clone(&BASELINE_SET)
}

impl Embedded {
    pub fn parse(&self) -> Result<Loaded, Diagnostics> {
        let file = format!("{}/{}.yaml", SourcePlace::BUILT_IN, self.name);
        Parser::new(LintOptions::default(), INCLUDABLE).parse_one(&file, self.text)
    }

    /// The file's own rules, then the included ones that it does not replace by name.
    #[expect(
        clippy::expect_used,
        reason = "the text is fixed at build time, and tested"
    )]
    pub fn rule_set(&self) -> Arc<RuleSet> {
        let mut loaded = self.parse().expect("a built-in set is valid");
        let policy = loaded.policies.remove(0);
        let mut rules = policy.rules;
        for included in policy.include.iter().flat_map(|set| &set.rules) {
            if rules.iter().all(|rule| rule.name != included.name) {
                rules.push(included.clone());
            }
        }
        let mut process_rules = policy.process_rules;
        for included in policy.include.iter().flat_map(|set| &set.process_rules) {
            if (process_rules.iter()).all(|rule| rule.condition != included.condition) {
                process_rules.push(included.clone());
            }
        }
        Arc::new(RuleSet {
            name: policy.name,
            rules,
            process_rules,
        })
    }
}
