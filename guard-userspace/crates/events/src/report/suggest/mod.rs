//! Loosens policies just enough for the recorded work to pass.
//!
//! `findings` sorts the log's rows into legitimate work and accidents, by the `evidence` for each
//! file. `amend` then adds one rule a file to each policy, with limits from `loosen`.

mod amend;
mod evidence;
mod findings;
mod loosen;
mod render;
mod warning;

use std::{collections::BTreeSet, mem};

use guard_policy::model::{Mode, Policy, Rule};

use self::{
    amend::{Amendment, Draft},
    evidence::Evidence,
    findings::Findings,
    warning::{INCOMPLETE, ReportWarning, warning},
};
use super::{Summary, render::footer};

const OTHER_POLICY: &str = "report.other-policy";
const MAX_WARNINGS: usize = 50;

pub struct Suggestion {
    drafts: Vec<Draft>,
    pub warnings: Vec<ReportWarning>,
    footer: String,
}

pub struct SuggestOptions<'a> {
    /// The rules whose built-in denials may be lifted.
    pub lifts: &'a [String],
    /// If false, the policy is the built-in default, which is amended only for its own events.
    pub has_given_policies: bool,
}

impl Suggestion {
    /// Amends `policies`. Adding a policy would not work, because one cannot loosen another.
    pub fn new(summary: &Summary, policies: &[Policy], options: &SuggestOptions) -> Self {
        let mut findings = Findings::new(summary, policies);
        if !options.has_given_policies {
            findings.drop_unknown_policies();
        }
        let (mut drafts, mut warnings) = (Vec::new(), mem::take(&mut findings.warnings));
        let mut unused_lifts: BTreeSet<_> = options.lifts.iter().collect();
        for policy in policies {
            let mut draft = Draft::new(policy.clone());
            let (name, is_in_log) = (&policy.name, findings.has_events_of(policy));
            let [selected, others] = findings.by_file(policy, policies);
            for evidence in selected.values() {
                let Some(amendment) = draft.amend(evidence, options.lifts) else {
                    continue;
                };
                if let Amendment::Lifted(rule) = &amendment {
                    unused_lifts.remove(&rule.name);
                }
                warnings.extend(denial_warning(name, evidence, &amendment));
                let is_loosened = !matches!(amendment, Amendment::MadeQuiet(_));
                if is_loosened && !is_in_log && !evidence.is_from_unknown_policy {
                    let text = format!(
                        "no event names `{name}`, which selects the same workload and would refuse {} too, so it was amended",
                        evidence.pattern
                    );
                    warnings.push(warning(OTHER_POLICY, text));
                }
            }
            // A policy that is in the log would have reported the other workloads, had it selected them.
            if !is_in_log && let Some(evidence) = others.values().find(|it| draft.would_refuse(it))
            {
                let text = format!(
                    "`{name}` is unchanged, but would refuse {} if it selects the same workload; audit once more to see",
                    evidence.pattern
                );
                warnings.push(warning(OTHER_POLICY, text));
            }
            if is_in_log && policy.mode == Mode::Audit {
                draft.policy.mode = Mode::Enforce;
                draft.note = Some("This policy was in audit mode, and now enforces.");
            }
            drafts.push(draft);
        }
        for name in unused_lifts {
            let text = format!(
                "`--lift {name}` changed nothing: no honest work met a built-in denial by a rule of that name"
            );
            warnings.push(warning("report.nothing-lifted", text));
        }
        if warnings.len() > MAX_WARNINGS {
            warnings.truncate(MAX_WARNINGS);
            let text = "further warnings are not shown; read every new rule";
            warnings.push(warning(INCOMPLETE, text));
        }
        Self {
            drafts,
            warnings,
            footer: footer(summary),
        }
    }
}

/// Says what became of a built-in denial, and why the file is denied.
fn denial_warning(
    policy: &str,
    evidence: &Evidence,
    amendment: &Amendment,
) -> Option<ReportWarning> {
    let file = &evidence.pattern;
    let reason = |rule: &Rule| {
        let message = rule.message.clone();
        message
            .or_else(|| evidence.denial_reason())
            .unwrap_or_default()
    };
    match amendment {
        Amendment::Loosened => None,
        Amendment::Lifted(rule) => {
            let text = format!("`{policy}` now allows {file}; be sure that the work needs it. ");
            Some(warning("report.lifts-denial", text + &reason(rule)))
        }
        Amendment::MadeQuiet(rule) => {
            let cure = format!("if the work fails without it, add `--lift {}`", rule.name);
            let text = format!("`{policy}` still denies {file}, now quietly; {cure}. ");
            Some(warning("report.keeps-denial", text + &reason(rule)))
        }
    }
}
