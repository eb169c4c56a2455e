//! Two patterns and a path, one to a line: the compiled table matches just what the pattern does,
//! and a pattern that covers another matches all that the other does.

use guard_common::{limits::access::Blocking, matcher::identity::PathRoot};
use guard_policy::{
    model::{Action, Policy, Rule, RuleOptions, SourcePlace},
    pattern::Pattern,
    pseudo_file::PseudoFile,
    tables::{self, CompileOptions, FileKey},
};

pub fn run(input: &[u8]) -> bool {
    check(input).is_some()
}

fn check(input: &[u8]) -> Option<()> {
    let mut lines = str::from_utf8(input).ok()?.lines();
    let pattern = Pattern::parse(lines.next()?).ok()?;
    let other = Pattern::parse(lines.next()?).ok()?;
    let file = PseudoFile::named(lines.next()?, false).ok()?;
    let is_match = file.is_matched_by(&pattern);
    assert!(is_match || !(pattern.covers(&other) && file.is_matched_by(&other)));
    if let Some(key) = key(&file) {
        let compiled = tables::compile(&[denying(pattern)], &CompileOptions::default()).ok()?;
        let is_in_table = compiled.file_rules(&key, file.own, Blocking::Read) != 0;
        assert_eq!(is_in_table, is_match);
    }
    Some(())
}

/// `None` for a file that the table cannot be asked about.
fn key(file: &PseudoFile) -> Option<FileKey> {
    let names = file.names();
    // A device's number depends on the host, and the self-test has its own rule for `limits`.
    if names.first() == Some(&&b"dev"[..]) || names.last() == Some(&&b"limits"[..]) {
        return None;
    }
    if names
        .iter()
        .any(|name| name.len() > 255 || name.contains(&0))
    {
        return None;
    }
    let inside = |root: PathRoot| {
        let mount_point = Vec::from_iter(root.mount_point().split('/').skip(1).map(str::as_bytes));
        Some((root, names.strip_prefix(&mount_point[..])?))
    };
    let roots = PathRoot::ALL
        .into_iter()
        .filter(|it| *it != PathRoot::Cgroup);
    let (root, rest) = roots.filter_map(inside).min_by_key(|it| it.1.len())?;
    (!rest.is_empty()).then(|| FileKey::File(root, rest.iter().map(|it| it.to_vec()).collect()))
}

fn denying(pattern: Pattern) -> Policy {
    let rule = Rule {
        name: "fuzz".into(),
        paths: vec![pattern],
        action: Action::Deny,
        options: RuleOptions::default(),
        message: None,
        place: SourcePlace::default(),
    };
    Policy {
        name: "fuzz".into(),
        rules: vec![rule],
        ..Policy::default()
    }
}
