//! Reads one entry of `workloads` or `exclude`.

use guard_common::matcher::names::MAX_VARIABLE_BYTES;

use super::field::Field;
use crate::{
    checks::Checks,
    diagnostic::{Problem, quote},
    model::{ContainerSelector, LabelExpression, Operator, PodSelector, Selector},
    names,
    names::Form,
    pattern::{CgroupPattern, PatternError},
};

pub const KEYS: &[&str] = &[
    "tag",
    "cgroup",
    "executable",
    "env",
    "user",
    "unit",
    "container",
    "pod",
];
pub const CONTAINER_KEYS: &[&str] = &["name", "image", "labels"];
pub const POD_KEYS: &[&str] = &["namespaces", "matchLabels", "matchExpressions"];
pub const EXPRESSION_KEYS: &[&str] = &["key", "operator", "values"];

/// Every process descends from one of these.
const INIT_PROGRAMS: [&str; 7] = [
    "init",
    "systemd",
    "/init",
    "/sbin/init",
    "/usr/sbin/init",
    "/lib/systemd/systemd",
    "/usr/lib/systemd/systemd",
];

/// Nearly every process has some of these.
const COMMON_VARIABLES: [&str; 11] = [
    "JOURNAL_STREAM",
    "SYSTEMD_EXEC_PID",
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "LANG",
    "PWD",
    "INVOCATION_ID",
];

/// An entry of `workloads`. To exclude a selector that would take in the whole host is harmless.
pub fn read_workload(item: Field) -> Result<Selector, Problem> {
    let (cause, cure) = match read(item)? {
        Selector::User(user) if user == "root" || user.parse() == Ok(0) => (
            "the host's own services run as root".to_owned(),
            "give the agent a user of its own, or select its `unit` or `executable`",
        ),
        Selector::Env(name) if is_common(&name) => (
            format!("nearly every process has `{name}`"),
            "name a variable that only the agent sets",
        ),
        Selector::Cgroup(unit) if unit.is_unit() && unit.selects(b"/init.scope") => (
            "systemd itself runs in `init.scope`".to_owned(),
            "name the workload's own unit",
        ),
        selector => return Ok(selector),
    };
    let cause = format!("{cause}, so this selects the whole host");
    Err(item.span().problem("policy.whole-host", cause, cure))
}

fn is_common(variable: &str) -> bool {
    match variable.split_once('=') {
        Some(("USER" | "LOGNAME", user)) => user == "root",
        Some(("HOME", folder)) => matches!(folder, "/" | "/root"),
        Some((name, _)) => COMMON_VARIABLES.contains(&name),
        None => COMMON_VARIABLES.contains(&variable),
    }
}

pub fn read(item: Field) -> Result<Selector, Problem> {
    if let Ok(text) = item.text()
        && !text.contains(':')
    {
        let cause = format!("{} does not say what kind of selector it is", quote(text));
        let cure = "put its kind first, as in `tag: agent` or `executable: my-agent`";
        return Err(item.span().problem("policy.wrong-type", cause, cure));
    }
    let field = match item.mapping(KEYS)?.entries {
        [] => return Err(empty(item, "write a selector, such as `tag: agent`")),
        [only] => Field::from(only),
        [first, second, ..] => {
            let cause = format!(
                "one selector cannot have both `{}` and `{}`",
                first.key, second.key
            );
            let cure = "give each its own `- ` item; a process is selected if any one matches";
            return Err(second
                .key_span
                .problem("policy.invalid-selector", cause, cure));
        }
    };
    if field.is_null() || field.text().is_ok_and(|text| text.trim().is_empty()) {
        return Err(empty(field, "say what it selects, or remove it"));
    }
    let cgroup = |parsed: Result<_, PatternError>| {
        (parsed.map(Selector::Cgroup))
            .map_err(|error| field.span().problem(error.code, error.cause, error.cure))
    };
    match field.key {
        "tag" => field.name(&names::WORD).map(Selector::Tag),
        "cgroup" => cgroup(CgroupPattern::parse(field.text()?)),
        "unit" => cgroup(CgroupPattern::of_unit(&field.name(&names::UNIT)?)),
        "executable" => executable(field).map(Selector::Executable),
        "env" => variable(field).map(Selector::Env),
        "user" => field.name(&names::USER).map(Selector::User),
        "container" => container(field).map(Selector::Container),
        _ => pod(field).map(Selector::Pod),
    }
}

/// A selector that is valid, but likely to select nothing.
pub fn doubt(item: Field, selector: &Selector, checks: Checks) -> Option<Problem> {
    if let Selector::User(name) = selector
        && checks.host.is_some_and(|host| !(host.has_user)(name))
    {
        return Some(item.span().problem(
            "policy.unknown-user",
            format_args!("this host has no user `{name}`, so here that selects nobody"),
            "check the name, or write the id that `id -u` prints",
        ));
    }
    let Selector::Executable(program) = selector else {
        return None;
    };
    let (name, _) = program.rsplit('/').next()?.split_once(' ')?;
    let cause = format!(
        "{} is taken as one program's name, and not as {} with arguments",
        quote(program),
        quote(name)
    );
    let cure = "name the script itself and start it by its `#!` line, or use `readguard exec`";
    Some(
        item.span()
            .problem("policy.executable-arguments", cause, cure),
    )
}

pub fn empty(field: Field, cure: &str) -> Problem {
    field.span().problem(
        "policy.empty-selector",
        format_args!("`{}` is empty here", field.key),
        cure,
    )
}

fn executable(field: Field) -> Result<String, Problem> {
    let text = field.text()?;
    if INIT_PROGRAMS.contains(&text) {
        let cause = format!("every process descends from `{text}`, so this selects the whole host");
        return Err(field.span().problem(
            "policy.whole-host",
            cause,
            "name the agent's own program",
        ));
    }
    let is_file_name = |name: &str| !matches!(name, "" | "." | "..") && name.len() <= 255;
    let is_well_formed = match text.strip_prefix('/') {
        Some(path) => text.len() < 4096 && path.split('/').all(is_file_name),
        None => !text.contains('/') && is_file_name(text),
    };
    let fault = if text.contains(['*', '?']) {
        "has a wildcard, which `executable` does not support"
    } else if !is_well_formed || text.trim() != text || text.contains(char::is_control) {
        "is neither a program's name nor a plain absolute path"
    } else {
        return Ok(text.to_owned());
    };
    let cure = "write a name such as `my-agent`, or a path such as `/opt/bin/my-agent`";
    Err(field.span().problem(
        "policy.invalid-selector",
        format_args!("{} {fault}", quote(text)),
        cure,
    ))
}

fn variable(field: Field) -> Result<String, Problem> {
    let text = field.text()?;
    let (name, value) = text.split_once('=').unwrap_or((text, ""));
    let fault = if !(names::VARIABLE.accepts)(name) {
        "does not start with a variable's name".to_owned()
    } else if value.contains(['*', '?']) {
        "has a wildcard, which `env` does not support".to_owned()
    } else if value.starts_with(['"', '\'']) || value.contains(char::is_control) {
        "has quotes or control characters in its value".to_owned()
    } else if text.len() > MAX_VARIABLE_BYTES {
        format!("is longer than {MAX_VARIABLE_BYTES} bytes")
    } else {
        return Ok(text.to_owned());
    };
    Err(field.span().problem(
        "policy.invalid-selector",
        format_args!("{} {fault}", quote(text)),
        "write `NAME` for any value, or `NAME=value` for just that one",
    ))
}

fn container(field: Field) -> Result<ContainerSelector, Problem> {
    let fields = field.mapping(CONTAINER_KEYS)?;
    let glob = |key| fields.optional(key, |glob| glob.name(&names::CONTAINER_GLOB));
    let labels = fields.optional("labels", |labels| {
        labels.labels(&names::ENGINE_LABEL, &names::ENGINE_LABEL)
    })?;
    if let (Some(labels), Some(field)) = (&labels, fields.get("labels"))
        && labels.is_empty()
    {
        return Err(empty(field, "list a label, or remove the key"));
    }
    if fields.entries.is_empty() {
        return Err(empty(field, "give `name`, `image` or `labels`"));
    }
    Ok(ContainerSelector {
        name: glob("name")?,
        image: glob("image")?,
        labels: labels.unwrap_or_default(),
    })
}

fn pod(field: Field) -> Result<PodSelector, Problem> {
    let fields = field.mapping(POD_KEYS)?;
    let selector = PodSelector {
        namespaces: fields
            .optional("namespaces", |list| name_list(list, &names::NAMESPACE))?
            .unwrap_or_default(),
        match_labels: fields
            .optional("matchLabels", |labels| {
                labels.labels(&names::LABEL_KEY, &names::LABEL_VALUE)
            })?
            .unwrap_or_default(),
        match_expressions: fields
            .optional("matchExpressions", |list| {
                list.items()?.map(expression).collect()
            })?
            .unwrap_or_default(),
    };
    if selector == PodSelector::default() {
        return Err(empty(
            field,
            "give `namespaces`, `matchLabels` or `matchExpressions`",
        ));
    }
    // An empty list could mean no namespace or every one.
    match fields.get("namespaces") {
        Some(list) if selector.namespaces.is_empty() => Err(empty(
            list,
            "list a namespace, or remove the key to mean all",
        )),
        _ => Ok(selector),
    }
}

fn expression(field: Field) -> Result<LabelExpression, Problem> {
    use Operator::{DoesNotExist, Exists, In, NotIn};

    let fields = field.mapping(EXPRESSION_KEYS)?;
    let key = fields.required("key", "app")?.name(&names::LABEL_KEY)?;
    let written = fields.required("operator", "In")?;
    let choices = [
        ("In", In),
        ("NotIn", NotIn),
        ("Exists", Exists),
        ("DoesNotExist", DoesNotExist),
    ];
    let operator = written.one_of("policy.invalid-value", &choices)?;
    let values = fields
        .optional("values", |list| name_list(list, &names::LABEL_VALUE))?
        .unwrap_or_default();
    let (fault, cure) = match (operator, values.is_empty()) {
        (In | NotIn, true) => (
            "needs `values`",
            "list them, or use `Exists` or `DoesNotExist`",
        ),
        (Exists | DoesNotExist, false) => {
            ("takes no `values`", "remove them, or use `In` or `NotIn`")
        }
        _ => {
            return Ok(LabelExpression {
                key,
                operator,
                values,
            });
        }
    };
    Err(written.span().problem(
        "policy.invalid-selector",
        format_args!("`{}` {fault}", written.text()?),
        cure,
    ))
}

fn name_list(list: Field, form: &Form) -> Result<Vec<String>, Problem> {
    list.items()?.map(|item| item.name(form)).collect()
}
