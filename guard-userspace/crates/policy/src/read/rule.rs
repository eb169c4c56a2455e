//! Reads one of a policy's `rules`.

use super::{field::Field, limit};
use crate::{
    caps,
    diagnostic::{Diagnostic, Span},
    input_limits::MAX_MESSAGE_CHARS,
    model::{Action, Limits, Mode, ProgramName, Rule, RuleOptions, SourcePlace, When},
    names,
    pattern::Pattern,
};

/// A rule, and where its parts were written.
pub struct WrittenRule {
    pub rule: Rule,
    pub name_span: Span,
    pub path_spans: Vec<Span>,
}

pub fn keys() -> Vec<&'static str> {
    let limits = caps::KEYS.map(|(_, key)| key);
    let options = ["when", "except", "kill", "quiet", "mode", "message"];
    [&["name", "paths", "action"][..], &limits, &options].concat()
}

/// Stops at the first error, except that every bad path is an error of its own.
pub(super) fn read(field: Field, place: SourcePlace) -> Result<WrittenRule, Vec<Diagnostic>> {
    field.check_keys(&keys())?;
    let name = field.required("name", "no-pagemap")?;
    let paths = field.required("paths", "[/proc/*/pagemap]")?;
    let action = action(field)?;
    let mut rule = Rule {
        name: name.name(&names::WORD)?,
        paths: Vec::new(),
        action,
        options: options(field, action)?,
        message: field.get("message").map_or(Ok(None), message)?,
        place,
    };
    let mut errors = Vec::new();
    if paths.items()?.len() == 0 {
        let cure = "list at least one, such as `/dev/zero`";
        errors.push(paths.diagnose("policy.no-paths", "this rule names no file", cure));
    }
    for path in paths.items()? {
        match pattern(path, &rule) {
            Ok(pattern) => rule.paths.push(pattern),
            Err(error) => errors.push(error),
        }
    }
    if !errors.is_empty() {
        return Err(errors);
    }
    Ok(WrittenRule {
        rule,
        name_span: name.span(),
        path_spans: paths.items()?.map(Field::span).collect(),
    })
}

fn action(rule: Field) -> Result<Action, Diagnostic> {
    let mut given = (caps::KEYS.into_iter()).filter_map(|(kind, key)| Some((kind, rule.get(key)?)));
    let read = |(kind, field)| Ok((kind, limit::read(kind, field)?));
    let limits: Result<Limits, Diagnostic> = given.clone().map(read).collect();
    let choices = [Action::Allow, Action::Deny, Action::Cap(limits?)].map(|it| (it.name(), it));
    let field = rule.required("action", "deny")?;
    let action = field.one_of("policy.invalid-value", &choices)?;
    match (action, given.next()) {
        (Action::Cap(_), None) => Err(field.diagnose(
            "policy.missing-limit",
            "`action: cap` needs a limit",
            "add one, such as `maxBytes: 1MiB` or `maxMemoryShare: 30%`",
        )),
        (Action::Allow | Action::Deny, Some((_, limit))) => {
            let cure = "use `action: cap`, or remove the limit";
            Err(limit.diagnose_key("policy.unexpected-limit", no_effect(limit, action), cure))
        }
        _ => Ok(action),
    }
}

fn options(rule: Field, action: Action) -> Result<RuleOptions, Diagnostic> {
    if let Some(field) = action.refused_keys().iter().find_map(|key| rule.get(key)) {
        let cure = "use `action: deny`, or remove it";
        return Err(field.diagnose_key("policy.unexpected-key", no_effect(field, action), cure));
    }
    Ok(RuleOptions {
        when: rule.optional_choice("when", &When::ALL.map(|it| (it.name(), it)))?,
        except: (rule.optional_name("except", &names::PROGRAM)?)
            .map(|it| ProgramName::new(it.as_bytes())),
        mode: mode(rule)?,
        kill: rule.optional_bool("kill")? == Some(true),
        quiet: rule.optional_bool("quiet")? == Some(true),
    })
}

fn no_effect(field: Field, action: Action) -> String {
    let (key, action) = (field.key, action.name());
    format!("`{key}` has no effect with `action: {action}`")
}

/// The `mode` of a rule or of a policy.
pub(super) fn mode(parent: Field) -> Result<Mode, Diagnostic> {
    let mode = parent.optional_choice("mode", &Mode::ALL.map(|it| (it.name(), it)))?;
    Ok(mode.unwrap_or_default())
}

fn pattern(field: Field, rule: &Rule) -> Result<Pattern, Diagnostic> {
    let at_field = |failure| field.span().attach(failure);
    let mut pattern = Pattern::parse(field.text()?).map_err(at_field)?;
    if let Action::Cap(limits) = rule.action {
        pattern.check_limits(&limits).map_err(at_field)?;
    }
    // In any other rule, a `/dev/*` that matched every device would break GPUs, FUSE and terminals.
    if rule.action == Action::Allow || rule.options.when.is_some() {
        pattern.widen();
    }
    Ok(pattern)
}

/// Joins the lines of a message, since an event is one line. A blank message is `None`.
pub(super) fn message(field: Field) -> Result<Option<String>, Diagnostic> {
    let text = field.text()?;
    if text.chars().count() > MAX_MESSAGE_CHARS {
        let cause = format!("`message` is longer than {MAX_MESSAGE_CHARS} characters");
        let cure = "shorten it: every event repeats it";
        return Err(field.diagnose("policy.invalid-value", cause, cure));
    }
    let words: Vec<_> = text.split_whitespace().collect();
    Ok((!words.is_empty()).then(|| words.join(" ")))
}
