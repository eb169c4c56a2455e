//! The policy language, read straight from the manual. It works on the text of
//! patterns and paths, and shares no matching code with the product.

use guard_common::limits::access::Blocking;

use super::generate::CORE_DEVICES;
use crate::model::{Action, Mode, Policy, Rule, When};

fn name_matches(pattern: &[u8], name: &[u8]) -> bool {
    match (pattern, name) {
        ([b'*', rest @ ..], _) => (0..=name.len()).any(|skip| name_matches(rest, &name[skip..])),
        ([wanted, rest @ ..], [byte, tail @ ..]) => {
            (*wanted == b'?' || wanted == byte) && name_matches(rest, tail)
        }
        _ => pattern.is_empty() && name.is_empty(),
    }
}

fn names_match(pattern: &[&str], path: &[&str]) -> bool {
    match (pattern, path) {
        (["**"], _) => !path.is_empty(),
        (["**", rest @ ..], _) => (0..=path.len()).any(|skip| names_match(rest, &path[skip..])),
        ([wanted, rest @ ..], [name, tail @ ..]) => {
            name_matches(wanted.as_bytes(), name.as_bytes()) && names_match(rest, tail)
        }
        _ => pattern.is_empty() && path.is_empty(),
    }
}

fn names(path: &str) -> Vec<&str> {
    path.split('/').skip(1).collect()
}

/// `wide` is for the paths of an `allow`, and of a rule with `when`.
fn device_matches(pattern: &str, path: &str, own: bool, wide: bool) -> bool {
    let fits = |path: &str| names_match(&names(pattern), &names(path));
    let mut core = CORE_DEVICES.split(' ').map(|name| format!("/dev/{name}"));
    let is_exempt = own && (path.starts_with("/dev/tty") || path.starts_with("/dev/pts/"));
    fits(path)
        && (core.clone().any(|it| it == path) || !is_exempt && (wide || !core.any(|it| fits(&it))))
}

pub fn file_matches(pattern: &str, path: &str, own: bool) -> bool {
    if path.starts_with("/dev/") {
        return device_matches(pattern, path, own, false);
    }
    if let Some(rest) = pattern.strip_prefix("/proc/self/") {
        return own && file_matches(&format!("/proc/*/{rest}"), path, own);
    }
    let (pattern, mut path) = (names(pattern), names(path));
    let direct = names_match(&pattern, &path);
    if path.len() > 4 && path[0] == "proc" && path[2] == "task" {
        path.drain(2..4);
    }
    direct || names_match(&pattern, &path)
}

pub fn cgroup_matches(pattern: &str, path: &str) -> bool {
    let path = names(path);
    (1..=path.len()).any(|depth| names_match(&names(pattern), &path[..depth]))
}

fn applies(rule: &Rule, path: &str, own: bool, blocking: Blocking) -> bool {
    let wide = rule.action == Action::Allow || rule.options.when.is_some();
    let matches = |pattern: String| match path.starts_with("/dev/") {
        true => device_matches(&pattern, path, own, wide),
        false => file_matches(&pattern, path, own),
    };
    let when_holds = match rule.options.when {
        Some(When::Blocking) => blocking != Blocking::No,
        Some(When::BlockingRead) => blocking == Blocking::Read,
        None => true,
    };
    when_holds && rule.paths.iter().map(ToString::to_string).any(matches)
}

/// The rules of one policy that decide a file, after the first that only reports it.
pub fn deciding_rules<'a>(
    policy: &'a Policy,
    path: &str,
    own: bool,
    blocking: Blocking,
) -> Vec<&'a Rule> {
    let matching =
        |rules: &'a [Rule]| (rules.iter()).filter(move |rule| applies(rule, path, own, blocking));
    let only_reports = |rule: &&Rule| rule.options.mode == Mode::Audit;
    let mut auditing = matching(&policy.rules).take_while(only_reports);
    let mut found = Vec::from_iter(auditing.find(|rule| rule.action != Action::Allow));
    match matching(&policy.rules).find(|rule| !only_reports(rule)) {
        Some(rule) => found.push(rule),
        None => found.extend((policy.include.iter()).filter_map(|set| matching(&set.rules).next())),
    }
    found
}
