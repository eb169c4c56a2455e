//! Reads one of a policy's `rules`.

use super::{
    field::{Field, Mapping},
    limit,
};
use crate::{
    caps,
    diagnostic::{Problem, Source, Span},
    limits::MAX_MESSAGE_CHARS,
    model::{Action, Limits, Manner, Mode, Program, Rule, When},
    names,
    pattern::{Pattern, PatternError},
};

pub const KEYS: &[&str] = &[
    "name",
    "paths",
    "action",
    "maxBytes",
    "maxSequential",
    "maxRetained",
    "maxWalked",
    "maxMemoryShare",
    "maxDiskShare",
    "maxDiscarded",
    "when",
    "except",
    "kill",
    "quiet",
    "mode",
    "message",
];

/// A rule, and where its parts were written.
pub struct WrittenRule {
    pub rule: Rule,
    pub name_span: Span,
    pub path_spans: Vec<Span>,
}

/// How many paths a rule lists, so that too many are refused before any is parsed.
pub fn count_paths(field: Field) -> usize {
    let paths = field
        .entries()
        .unwrap_or_default()
        .iter()
        .find(|entry| &*entry.key == "paths");
    paths
        .and_then(|entry| Field::from(entry).items().ok())
        .map_or(0, |items| items.len())
}

/// Every bad path is an error of its own.
pub fn read(source: &Source, field: Field) -> Result<WrittenRule, Vec<Problem>> {
    let (mut written, paths) = without_paths(source, field).map_err(|problem| vec![problem])?;
    let mut problems = Vec::new();
    for path in paths {
        match pattern(path, &written.rule) {
            Ok(pattern) => written.rule.paths.push(pattern),
            Err(problem) => problems.push(problem),
        }
    }
    if problems.is_empty() {
        Ok(written)
    } else {
        Err(problems)
    }
}

fn without_paths<'a>(
    source: &Source,
    field: Field<'a>,
) -> Result<(WrittenRule, Vec<Field<'a>>), Problem> {
    let fields = field.mapping(KEYS)?;
    let name = fields.required("name", "no-pagemap")?;
    let paths = fields.required("paths", "[/proc/*/pagemap]")?;
    let action = action(&fields)?;
    let rule = Rule {
        name: name.name(&names::WORD)?,
        paths: Vec::new(),
        action,
        manner: manner(&fields, action)?,
        message: fields
            .optional("message", message)?
            .filter(|message| !message.is_empty()),
        place: source.place(field.span()),
    };
    if paths.items()?.len() == 0 {
        return Err(paths.span().problem(
            "policy.no-paths",
            "this rule names no file",
            "list at least one, such as `/dev/zero`",
        ));
    }
    let written = WrittenRule {
        rule,
        name_span: name.span(),
        path_spans: paths.items()?.map(Field::span).collect(),
    };
    Ok((written, paths.items()?.collect()))
}

fn action(fields: &Mapping) -> Result<Action, Problem> {
    let mut limits = Limits::default();
    for (kind, key) in caps::KEYS {
        limits.extend(fields.optional(key, |field| Ok((kind, limit::read(kind, field)?)))?);
    }
    let field = fields.required("action", "deny")?;
    let choices = [
        ("allow", Action::Allow),
        ("deny", Action::Deny),
        ("cap", Action::Cap(limits)),
    ];
    let action = field.one_of("policy.invalid-value", &choices)?;
    match (
        action,
        caps::KEYS.iter().find_map(|(_, key)| fields.get(key)),
    ) {
        (Action::Cap(_), None) => Err(field.span().problem(
            "policy.missing-limit",
            "`action: cap` needs a limit",
            "add one, such as `maxBytes: 1MiB` or `maxMemoryShare: 30%`",
        )),
        (Action::Allow | Action::Deny, Some(limit)) => Err(limit.key_span.problem(
            "policy.unexpected-limit",
            format_args!(
                "`{}` has no effect with `action: {}`",
                limit.key,
                field.text()?
            ),
            "use `action: cap`, or remove the limit",
        )),
        _ => Ok(action),
    }
}

fn manner(fields: &Mapping, action: Action) -> Result<Manner, Problem> {
    const CODE: &str = "policy.invalid-value";
    let misplaced = match action {
        Action::Allow => &["when", "except", "kill", "quiet"][..],
        Action::Cap(_) => &["when", "except"],
        Action::Deny => &[],
    };
    if let Some(field) = misplaced.iter().find_map(|key| fields.get(key)) {
        let cause = format!(
            "`{}` has no effect with `action: {}`",
            field.key,
            action.name()
        );
        let cure = "use `action: deny`, or remove it";
        return Err(field.key_span.problem("policy.unexpected-key", cause, cure));
    }
    let whens = [When::Blocking, When::BlockingRead].map(|when| (when.name(), when));
    let switch = |key| {
        fields.optional(key, |it| {
            it.one_of(CODE, &[("true", true), ("false", false)])
        })
    };
    Ok(Manner {
        when: fields.optional("when", |when| when.one_of(CODE, &whens))?,
        except: fields.optional("except", |it| {
            Ok(Program::new(it.name(&names::PROGRAM)?.as_bytes()))
        })?,
        mode: mode(fields)?,
        kill: switch("kill")? == Some(true),
        quiet: switch("quiet")? == Some(true),
    })
}

/// The `mode` of a rule or of a policy.
pub fn mode(fields: &Mapping) -> Result<Mode, Problem> {
    let modes = [Mode::Enforce, Mode::Audit].map(|mode| (mode.name(), mode));
    let mode = fields.optional("mode", |mode| mode.one_of("policy.invalid-value", &modes))?;
    Ok(mode.unwrap_or_default())
}

fn pattern(field: Field, rule: &Rule) -> Result<Pattern, Problem> {
    let at_field = |error: PatternError| field.span().problem(error.code, error.cause, error.cure);
    let mut pattern = Pattern::parse(field.text()?).map_err(at_field)?;
    if let Action::Cap(limits) = rule.action {
        pattern.check_limits(&limits).map_err(at_field)?;
    }
    // Any other rule would take GPUs, FUSE and terminals from those who need them.
    if rule.action == Action::Allow || rule.manner.when.is_some() {
        pattern.widen();
    }
    Ok(pattern)
}

/// Joins the lines of a message, since an event is one line.
fn message(field: Field) -> Result<String, Problem> {
    let text = field.text()?;
    if text.chars().count() > MAX_MESSAGE_CHARS {
        let cause = format!("`message` is longer than {MAX_MESSAGE_CHARS} characters");
        return Err(field.span().problem(
            "policy.invalid-value",
            cause,
            "shorten it: every event repeats it",
        ));
    }
    Ok(text.split_whitespace().collect::<Vec<_>>().join(" "))
}
