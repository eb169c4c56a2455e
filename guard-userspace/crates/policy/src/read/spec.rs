//! Reads a policy's `spec`.

use std::{collections::HashMap, sync::Arc};

use super::{
    Reader, count,
    field::{Field, Mapping, suggest},
    rule,
    rule::WrittenRule,
    selector,
};
use crate::{
    builtin,
    diagnostic::{Problem, Source, quote},
    limits::{MAX_PATTERNS, MAX_SELECTORS},
    model::{Place, Policy, RuleSet, Selector},
    names,
};

pub const KEYS: &[&str] = &[
    "mode",
    "workloads",
    "exclude",
    "nodeSelector",
    "taskEnv",
    "rules",
    "include",
];

impl Reader {
    pub(super) fn spec(
        &mut self,
        source: &Source,
        spec: Field,
        name: String,
        place: Place,
    ) -> Result<Policy, Problem> {
        let fields = spec.mapping(KEYS)?;
        let mode = rule::mode(&fields)?;
        let node_selector = fields.optional("nodeSelector", |labels| {
            labels.labels(&names::LABEL_KEY, &names::LABEL_VALUE)
        })?;
        let task_env = fields.optional("taskEnv", |name| name.name(&names::VARIABLE))?;
        let workloads = self.workloads(source, spec, &fields)?;
        let exclude = self.selectors(source, items(&fields, "exclude")?, selector::read)?;

        let (rules, include) = (items(&fields, "rules")?, items(&fields, "include")?);
        if rules.is_empty() && include.is_empty() {
            let cure = "add `include: [baseline]`, or `rules` of your own";
            return Err(spec
                .span()
                .problem("policy.no-rules", "this policy has no rules", cure));
        }
        let rules = self.rules(source, rules)?;
        let include = sets(include)?;
        for warning in self.lint.warnings(&rules, &include, self.checks.host) {
            self.diagnostics.warn(source, warning);
        }
        Ok(Policy {
            name,
            mode,
            workloads,
            exclude,
            node_selector: node_selector.unwrap_or_default(),
            task_env,
            rules: rules.into_iter().map(|written| written.rule).collect(),
            include,
            place,
        })
    }

    fn workloads(
        &mut self,
        source: &Source,
        spec: Field,
        fields: &Mapping,
    ) -> Result<Vec<Selector>, Problem> {
        let listed = items(fields, "workloads")?;
        match fields.get("workloads") {
            Some(field) if listed.is_empty() => {
                return Err(selector::empty(
                    field,
                    "list a selector, such as `- tag: agent`",
                ));
            }
            None if self.checks.expects_workloads => {
                let cause =
                    "this policy has no `workloads`, so only `readguard exec --policy` can use it";
                let cure = "for `readguard run`, add `workloads: [{ tag: agent }]`";
                self.diagnostics.warn(
                    source,
                    spec.span().problem("policy.no-workloads", cause, cure),
                );
            }
            _ => {}
        }
        self.selectors(source, listed, selector::read_workload)
    }

    fn selectors(
        &mut self,
        source: &Source,
        items: Vec<Field>,
        read: fn(Field) -> Result<Selector, Problem>,
    ) -> Result<Vec<Selector>, Problem> {
        let mut selectors = Vec::new();
        for item in items {
            count(
                &mut self.totals.selectors,
                1,
                MAX_SELECTORS,
                item.span(),
                ("policy.too-many-selectors", "selectors"),
            )?;
            let selector = self.accept(source, read(item));
            if let Some(warning) = selector
                .as_ref()
                .and_then(|read| selector::doubt(item, read, self.checks))
            {
                self.diagnostics.warn(source, warning);
            }
            selectors.extend(selector);
        }
        Ok(selectors)
    }

    fn rules(&mut self, source: &Source, items: Vec<Field>) -> Result<Vec<WrittenRule>, Problem> {
        let (mut rules, mut lines) = (Vec::new(), HashMap::new());
        for item in items {
            let paths = rule::count_paths(item).max(1);
            count(
                &mut self.totals.patterns,
                paths,
                MAX_PATTERNS,
                item.span(),
                ("policy.too-many-patterns", "path patterns"),
            )?;
            let written = match rule::read(source, item) {
                Ok(written) => written,
                Err(problems) => {
                    (problems.into_iter()).for_each(|it| self.diagnostics.error(source, it));
                    continue;
                }
            };
            let name = &written.rule.name;
            if let Some(line) = lines.insert(name.clone(), written.name_span.line) {
                let cause = format!("there is already a rule named `{name}`, on line {line}");
                let problem = written.name_span.problem(
                    "policy.duplicate-rule",
                    cause,
                    "rename one: events tell rules apart by name",
                );
                self.diagnostics.error(source, problem);
            }
            rules.push(written);
        }
        Ok(rules)
    }
}

fn items<'a>(fields: &Mapping<'a>, key: &str) -> Result<Vec<Field<'a>>, Problem> {
    Ok(fields
        .optional(key, Field::items)?
        .into_iter()
        .flatten()
        .collect())
}

fn sets(items: Vec<Field>) -> Result<Vec<Arc<RuleSet>>, Problem> {
    let mut sets: Vec<Arc<RuleSet>> = Vec::new();
    for item in items {
        let name = item.text()?;
        let set = builtin::set(name).ok_or_else(|| {
            let cause = format!("there is no built-in rule set named {}", quote(name));
            item.span().problem(
                "policy.unknown-include",
                cause,
                suggest(name, &builtin::SET_NAMES),
            )
        })?;
        if sets.iter().all(|earlier| earlier.name != name) {
            sets.push(set);
        }
    }
    Ok(sets)
}
