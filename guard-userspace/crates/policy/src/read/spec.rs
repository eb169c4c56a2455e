//! Reads a policy's `spec`.

use std::{collections::HashMap, sync::Arc};

use super::{
    field::{Field, suggest},
    process_rule, rule,
    rule::WrittenRule,
    selector,
    selector::ReadSelector,
    state::{Counted, IncludableSets, ParseState},
};
use crate::{
    diagnostic::{Diagnostic, quote},
    model::{Policy, ProcessRule, RuleSet, Selector, SourcePlace},
    names,
};

pub const KEYS: &[&str] = &[
    "mode",
    "workloads",
    "exclude",
    "nodeSelector",
    "taskEnv",
    "rules",
    "processRules",
    "include",
];

/// A bad selector or rule is recorded in `state` and skipped, so that later ones are checked too.
pub(super) fn read(
    state: &mut ParseState,
    spec: Field,
    name: String,
    place: SourcePlace,
) -> Result<Policy, Diagnostic> {
    spec.check_keys(KEYS)?;
    let mode = rule::mode(spec)?;
    let node_selector = spec.labels("nodeSelector", &names::LABEL_KEY, &names::LABEL_VALUE)?;
    let task_env = spec.optional_name("taskEnv", &names::VARIABLE)?;
    let workloads = workloads(state, spec)?;
    let exclude = selectors(state, spec.list("exclude")?, selector::read)?;

    let (rule_items, include) = (spec.list("rules")?, spec.list("include")?);
    let process_items = spec.list("processRules")?;
    if rule_items.is_empty() && process_items.is_empty() && include.is_empty() {
        let cure = "add `include: [baseline]`, or `rules` of your own";
        return Err(spec.diagnose("policy.no-rules", "this policy has no rules", cure));
    }
    let written_rules = rule_items.len() + process_items.len();
    let rules = rules(state, rule_items)?;
    let process_rules = process_rules(state, process_items);
    let include = included_sets(state.sets, include)?;
    for warning in state.linter.warnings(&rules, &include) {
        state.warn(warning);
    }
    let is_whole = rules.len() + process_rules.len() == written_rules;
    let policy = Policy {
        name,
        mode,
        workloads,
        exclude,
        node_selector,
        task_env,
        rules: rules.into_iter().map(|written| written.rule).collect(),
        process_rules,
        include,
        place,
    };
    let has_process_rule = policy.process_rules.iter().any(|it| it.is_enabled);
    if is_whole && policy.effect().is_none() && !has_process_rule {
        state.warn(spec.diagnose(
            "policy.refuses-nothing",
            "this policy only allows, so it guards nothing, and it cannot loosen another policy",
            "add `include: [baseline]`, or move these rules into the policy that refuses the files",
        ));
    }
    Ok(policy)
}

fn workloads(state: &mut ParseState, spec: Field) -> Result<Vec<Selector>, Diagnostic> {
    let items = spec.list("workloads")?;
    match spec.get("workloads") {
        Some(field) if items.is_empty() => {
            let cure = "list a selector, such as `- tag: agent`";
            return Err(selector::empty(field, cure));
        }
        None if state.linter.options.expects_workloads => {
            let cause =
                "this policy has no `workloads`, so only `readguard exec --policy` can use it";
            let cure = "for `readguard run`, add `workloads: [{ tag: agent }]`";
            state.warn(spec.diagnose("policy.no-workloads", cause, cure));
        }
        _ => {}
    }
    selectors(state, items, selector::read_workload)
}

fn selectors(
    state: &mut ParseState,
    items: Vec<Field>,
    read: ReadSelector,
) -> Result<Vec<Selector>, Diagnostic> {
    let mut selectors = Vec::new();
    for item in items {
        state.count(Counted::Selectors, 1, item)?;
        match read(item) {
            Ok(selector) => {
                if let Some(warning) = selector::lint(item, &selector, state.linter.options) {
                    state.warn(warning);
                }
                selectors.push(selector);
            }
            Err(error) => state.error(error),
        }
    }
    Ok(selectors)
}

fn rules(state: &mut ParseState, items: Vec<Field>) -> Result<Vec<WrittenRule>, Diagnostic> {
    let (mut rules, mut lines) = (Vec::new(), HashMap::new());
    for item in items {
        // Counted first, so that too many paths are refused before any is parsed.
        let paths = item.list("paths").map_or(0, |paths| paths.len());
        state.count(Counted::Patterns, paths.max(1), item)?;
        let written = match rule::read(item, state.source.place(item.span())) {
            Ok(written) => written,
            Err(errors) => {
                errors.into_iter().for_each(|error| state.error(error));
                continue;
            }
        };
        let (name, span) = (&written.rule.name, written.name_span);
        if let Some(line) = lines.insert(name.clone(), span.line) {
            let cause = format!("there is already a rule named `{name}`, on line {line}");
            let cure = "rename one: events tell rules apart by name";
            state.error(span.diagnose("policy.duplicate-rule", cause, cure));
        }
        rules.push(written);
    }
    Ok(rules)
}

fn process_rules(state: &mut ParseState, items: Vec<Field>) -> Vec<ProcessRule> {
    let mut rules = Vec::new();
    for item in items {
        match process_rule::read(item, &rules) {
            Ok(rule) => rules.push(rule),
            Err(error) => state.error(error),
        }
    }
    rules
}

fn included_sets(
    known: IncludableSets,
    items: Vec<Field>,
) -> Result<Vec<Arc<RuleSet>>, Diagnostic> {
    let mut sets: Vec<Arc<RuleSet>> = Vec::new();
    for item in items {
        let name = item.text()?;
        let Some((_, set)) = known.iter().find(|it| it.0 == name) else {
            let names: Vec<_> = known.iter().map(|it| it.0).collect();
            let cause = format!("there is no built-in rule set named {}", quote(name));
            return Err(item.diagnose("policy.unknown-include", cause, suggest(name, &names)));
        };
        if sets.iter().all(|earlier| earlier.name != name) {
            sets.push(set());
        }
    }
    Ok(sets)
}
