//! Reads one entry of `workloads` or `exclude`.

use guard_common::matcher::keys::MAX_VARIABLE_BYTES;

use super::{field::Field, lint::options::LintOptions};
use crate::{
    diagnostic::{Diagnostic, quote},
    model::{ContainerSelector, LabelExpression, Operator, PodSelector, Selector},
    names,
    names::Form,
    pattern::CgroupPattern,
};

pub(super) type ReadSelector = fn(Field) -> Result<Selector, Diagnostic>;

/// Each kind of selector: its key, and the function that reads its value.
const KINDS: [(&str, ReadSelector); 8] = [
    ("tag", |it| it.name(&names::WORD).map(Selector::Tag)),
    ("cgroup", cgroup),
    ("executable", executable),
    ("env", env),
    ("user", |it| it.name(&names::USER).map(Selector::User)),
    ("unit", unit),
    ("container", container),
    ("pod", pod),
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

pub fn keys() -> [&'static str; KINDS.len()] {
    KINDS.map(|(key, _)| key)
}

/// Like [`read`], but refuses more selectors that match the whole host. Those are harmless in `exclude`.
pub(super) fn read_workload(item: Field) -> Result<Selector, Diagnostic> {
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
    Err(item.diagnose("policy.whole-host", cause, cure))
}

fn is_common(variable: &str) -> bool {
    match variable.split_once('=') {
        Some(("USER" | "LOGNAME", user)) => user == "root",
        Some(("HOME", dir)) => matches!(dir, "/" | "/root"),
        Some((name, _)) => COMMON_VARIABLES.contains(&name),
        None => COMMON_VARIABLES.contains(&variable),
    }
}

pub(super) fn read(item: Field) -> Result<Selector, Diagnostic> {
    if let Ok(text) = item.text()
        && !text.contains(':')
    {
        let cause = format!("{} does not say what kind of selector it is", quote(text));
        let cure = "put its kind first, as in `tag: agent` or `executable: my-agent`";
        return Err(item.diagnose("policy.wrong-type", cause, cure));
    }
    item.check_keys(&keys())?;
    let mut entries = item.entries()?;
    if let (Some(Field { key, .. }), Some(second)) = (entries.next(), entries.next()) {
        let cause = format!("one selector cannot have both `{key}` and `{}`", second.key);
        let cure = "give each its own `- ` item; a process is selected if any one matches";
        return Err(second.diagnose_key("policy.invalid-selector", cause, cure));
    }
    let given = KINDS.iter().find_map(|it| Some((item.get(it.0)?, it.1)));
    let (field, read) =
        given.ok_or_else(|| empty(item, "write a selector, such as `tag: agent`"))?;
    if field.is_null() || field.text().is_ok_and(|text| text.trim().is_empty()) {
        return Err(empty(field, "say what it selects, or remove it"));
    }
    read(field)
}

/// Warns of a selector that is valid, but likely to select nothing.
pub(super) fn lint(item: Field, selector: &Selector, options: LintOptions) -> Option<Diagnostic> {
    match selector {
        Selector::User(name) if !(options.host?.has_user)(name) => {
            let cause = format!("this host has no user `{name}`, so here that selects nobody");
            let cure = "check the name, or write the id that `id -u` prints";
            Some(item.diagnose("policy.unknown-user", cause, cure))
        }
        Selector::Executable(program) => {
            let (name, _) = program.rsplit('/').next()?.split_once(' ')?;
            let (whole, name) = (quote(program), quote(name));
            let cause =
                format!("{whole} is taken as one program's name, and not as {name} with arguments");
            let cure =
                "name the script itself and start it by its `#!` line, or use `readguard exec`";
            Some(item.diagnose("policy.executable-arguments", cause, cure))
        }
        _ => None,
    }
}

pub(super) fn empty(field: Field, cure: &str) -> Diagnostic {
    let cause = format!("`{}` is empty here", field.key);
    field.diagnose("policy.empty-selector", cause, cure)
}

fn invalid(field: Field, value: &str, cause: &str, cure: &str) -> Diagnostic {
    let cause = format!("{} {cause}", quote(value));
    field.diagnose("policy.invalid-selector", cause, cure)
}

fn cgroup(field: Field) -> Result<Selector, Diagnostic> {
    let selector = CgroupPattern::parse(field.text()?).map(Selector::Cgroup);
    selector.map_err(|failure| field.span().attach(failure))
}

fn unit(field: Field) -> Result<Selector, Diagnostic> {
    let selector = CgroupPattern::of_unit(&field.name(&names::UNIT)?).map(Selector::Cgroup);
    selector.map_err(|failure| field.span().attach(failure))
}

fn executable(field: Field) -> Result<Selector, Diagnostic> {
    let text = field.text()?;
    if INIT_PROGRAMS.contains(&text) {
        let cause = format!("every process descends from `{text}`, so this selects the whole host");
        return Err(field.diagnose("policy.whole-host", cause, "name the agent's own program"));
    }
    let is_file_name = |name: &str| !matches!(name, "" | "." | "..") && name.len() <= 255;
    let is_well_formed = match text.strip_prefix('/') {
        Some(path) => text.len() < 4096 && path.split('/').all(is_file_name),
        None => !text.contains('/') && is_file_name(text),
    };
    let cause = if text.contains(['*', '?']) {
        "has a wildcard, which `executable` does not support"
    } else if !is_well_formed || text.trim() != text || text.contains(char::is_control) {
        "is neither a program's name nor a plain absolute path"
    } else {
        return Ok(Selector::Executable(text.to_owned()));
    };
    let cure = "write a name such as `my-agent`, or a path such as `/opt/bin/my-agent`";
    Err(invalid(field, text, cause, cure))
}

fn env(field: Field) -> Result<Selector, Diagnostic> {
    let text = field.text()?;
    let (name, value) = text.split_once('=').unwrap_or((text, ""));
    let cause = if !(names::VARIABLE.accepts)(name) {
        "does not start with a variable's name"
    } else if value.contains(['*', '?']) {
        "has a wildcard, which `env` does not support"
    } else if value.starts_with(['"', '\'']) || value.contains(char::is_control) {
        "has quotes or control characters in its value"
    } else if text.len() > MAX_VARIABLE_BYTES {
        &format!("is longer than {MAX_VARIABLE_BYTES} bytes")
    } else {
        return Ok(Selector::Env(text.to_owned()));
    };
    let cure = "write `NAME` for any value, or `NAME=value` for just that one";
    Err(invalid(field, text, cause, cure))
}

fn container(field: Field) -> Result<Selector, Diagnostic> {
    field.check_keys(CONTAINER_KEYS)?;
    let labels = field.labels("labels", &names::CONTAINER_LABEL, &names::CONTAINER_LABEL)?;
    if let Some(field) = field.get("labels").filter(|_| labels.is_empty()) {
        return Err(empty(field, "list a label, or remove the key"));
    }
    if field.entries()?.next().is_none() {
        return Err(empty(field, "give `name`, `image` or `labels`"));
    }
    Ok(Selector::Container(ContainerSelector {
        name: field.optional_name("name", &names::CONTAINER_GLOB)?,
        image: field.optional_name("image", &names::CONTAINER_GLOB)?,
        labels,
    }))
}

fn pod(field: Field) -> Result<Selector, Diagnostic> {
    field.check_keys(POD_KEYS)?;
    let pod = PodSelector {
        namespaces: name_list(field, "namespaces", &names::NAMESPACE)?,
        match_labels: field.labels("matchLabels", &names::LABEL_KEY, &names::LABEL_VALUE)?,
        match_expressions: (field.list("matchExpressions")?.into_iter().map(expression))
            .collect::<Result<_, _>>()?,
    };
    if pod == PodSelector::default() {
        let cure = "give `namespaces`, `matchLabels` or `matchExpressions`";
        return Err(empty(field, cure));
    }
    // An empty list is ambiguous: it could mean no namespace, or every one.
    if let Some(list) = field
        .get("namespaces")
        .filter(|_| pod.namespaces.is_empty())
    {
        let cure = "list a namespace, or remove the key to mean all";
        return Err(empty(list, cure));
    }
    Ok(Selector::Pod(pod))
}

fn expression(field: Field) -> Result<LabelExpression, Diagnostic> {
    field.check_keys(EXPRESSION_KEYS)?;
    let key = field.required("key", "app")?.name(&names::LABEL_KEY)?;
    let operator = field.required("operator", "In")?;
    let expression = LabelExpression {
        key,
        operator: operator.one_of("policy.invalid-value", &Operator::NAMES)?,
        values: name_list(field, "values", &names::LABEL_VALUE)?,
    };
    let (cause, cure) = match (expression.operator, expression.values.is_empty()) {
        (Operator::In | Operator::NotIn, true) => (
            "needs `values`",
            "list them, or use `Exists` or `DoesNotExist`",
        ),
        (Operator::Exists | Operator::DoesNotExist, false) => {
            ("takes no `values`", "remove them, or use `In` or `NotIn`")
        }
        _ => return Ok(expression),
    };
    Err(invalid(operator, operator.text()?, cause, cure))
}

fn name_list(parent: Field, key: &str, form: &Form) -> Result<Vec<String>, Diagnostic> {
    parent.list(key)?.iter().map(|it| it.name(form)).collect()
}
