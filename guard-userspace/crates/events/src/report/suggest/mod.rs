//! Loosens policies just enough for recorded work to pass.

mod amend;
mod evidence;
mod findings;
mod loosen;
mod write;

use std::collections::BTreeSet;

use guard_policy::model::{Mode, Policy, Rule};

use self::{
    amend::{Change, Draft},
    evidence::Evidence,
    findings::Findings,
};
use super::{Summary, render};

const ACCIDENT: &str = "report.accident";
const INCOMPLETE: &str = "report.incomplete";
const MAX_WARNINGS: usize = 50;

pub struct Suggestion {
    drafts: Vec<Draft>,
    pub warnings: Vec<Warning>,
    totals: String,
}

pub struct Warning {
    pub code: &'static str,
    pub text: String,
}

/// What the user has asked for.
pub struct Wishes<'a> {
    /// The rules whose built-in denials may be lifted.
    pub lifts: &'a [String],
    /// If not, the policies are the built-in default, which is amended only for its own events.
    pub has_given_policies: bool,
}

impl Suggestion {
    /// Amends `policies`. A second policy would not do: it cannot loosen the first.
    pub fn new(summary: &Summary, policies: &[Policy], wishes: &Wishes) -> Self {
        let mut findings = Findings::new(summary, policies);
        if !wishes.has_given_policies {
            findings.drop_unknown();
        }
        let mut unused: BTreeSet<_> = wishes.lifts.iter().collect();
        let mut suggestion = Self {
            drafts: Vec::new(),
            warnings: Vec::new(),
            totals: render::totals(summary),
        };
        suggestion.warn_of_gaps(summary, &findings.unknown);
        for warning in findings.warnings.drain(..) {
            suggestion.warn(warning.code, warning.text);
        }
        for policy in policies {
            let mut draft = Draft::new(policy.clone());
            let [own, others] = findings.by_file(policy, policies);
            for evidence in own.values() {
                if let Some(change) = draft.make_way_for(evidence, wishes.lifts) {
                    if let Change::Lifted(rule) = &change {
                        unused.remove(&rule.name);
                    }
                    suggestion.warn_of_change(policy, evidence, change, findings.names(policy));
                }
            }
            // A policy that reported other workloads would have reported these, had it selected them.
            if !findings.names(policy)
                && let Some(evidence) = others
                    .values()
                    .find(|evidence| draft.would_refuse(evidence))
            {
                let text = format!(
                    "`{}` is unchanged, but would refuse {} if it selects the same workload; audit once more to see",
                    policy.name, evidence.pattern
                );
                suggestion.warn("report.other-policy", text);
            }
            if findings.names(policy) && policy.mode == Mode::Audit {
                draft.policy.mode = Mode::Enforce;
                let note = "This policy was in audit mode, and now enforces.";
                draft.notes.push(note.to_owned());
            }
            suggestion.drafts.push(draft);
        }
        for name in unused {
            let text = format!(
                "`--lift {name}` changed nothing: no honest work met a built-in denial by a rule of that name"
            );
            suggestion.warn("report.nothing-lifted", text);
        }
        suggestion
    }

    fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.drafts.iter().map(|draft| &draft.policy)
    }

    fn warn_of_change(
        &mut self,
        policy: &Policy,
        evidence: &Evidence,
        change: Change,
        is_named: bool,
    ) {
        let (name, file) = (&policy.name, &evidence.pattern);
        let danger = |rule: Rule| {
            rule.message
                .or_else(|| evidence.danger())
                .unwrap_or_default()
        };
        match change {
            Change::Loosened => {}
            Change::Lifted(rule) => {
                let text = format!(
                    "`{name}` now allows {file}; be sure that the work needs it. {}",
                    danger(rule)
                );
                self.warn("report.lifts-denial", text);
            }
            Change::Quietened(rule) => {
                let cure = format!("if the work fails without it, add `--lift {}`", rule.name);
                let text = format!(
                    "`{name}` still denies {file}, now quietly; {cure}. {}",
                    danger(rule)
                );
                return self.warn("report.keeps-denial", text);
            }
        }
        if !is_named && !evidence.is_from_unknown_policy {
            let text = format!(
                "no event names `{name}`, which selects the same workload and would refuse {file} too, so it was amended"
            );
            self.warn("report.other-policy", text);
        }
    }

    fn warn_of_gaps(&mut self, summary: &Summary, unknown: &BTreeSet<&str>) {
        if !unknown.is_empty() {
            let names = unknown
                .iter()
                .take(5)
                .copied()
                .collect::<Vec<_>>()
                .join("`, `");
            let text = format!(
                "the events come from `{names}`, whose workloads or rules are missing here; pass it with --policy to amend it"
            );
            self.warn("report.unknown-policy", text);
        }
        let missing = summary.lost.saturating_add(summary.unlisted);
        if missing > 0 {
            let text = format!(
                "{} could not be considered; audit again under this policy",
                render::counted(missing, "event")
            );
            self.warn(INCOMPLETE, text);
        }
        if summary.unseen > 0 {
            let text = format!(
                "{} went unwatched; the eBPF engine would see them",
                render::counted(summary.unseen, "call")
            );
            self.warn(INCOMPLETE, text);
        }
        if summary.events == 0 {
            self.warn(
                INCOMPLETE,
                format!("there is nothing to go on: {}", self.totals),
            );
        }
    }

    fn warn(&mut self, code: &'static str, text: String) {
        let warning = match self.warnings.len() {
            ..MAX_WARNINGS => Warning { code, text },
            MAX_WARNINGS => Warning {
                code: INCOMPLETE,
                text: "further warnings are not shown; read every new rule".to_owned(),
            },
            _ => return,
        };
        self.warnings.push(warning);
    }
}
