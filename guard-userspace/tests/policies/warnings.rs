//! Policies that are valid, but get a warning.

use crate::support::{ScratchDir, check, named, with_rules};

fn warnings(rules: &[&str]) -> Vec<String> {
    let result = check(with_rules(rules) + "  include: [baseline]\n");
    assert_eq!(result.status, Some(0), "{}", result.stderr);
    let titles = result
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix("warning["));
    titles.map(str::to_owned).collect()
}

#[test]
fn a_shadowed_rule_is_named_with_the_one_that_shadows_it() {
    let broad = "name: broad, paths: [/proc/*/maps], action: deny";
    let narrow = "name: narrow, paths: [/proc/self/maps], action: allow";
    assert_eq!(
        warnings(&[broad, narrow]),
        [
            "policy.shadowed-rule]: rule `narrow` never decides `/proc/self/maps`: rule `broad`, on line 7, matches first"
        ]
    );
    assert_eq!(warnings(&[narrow, broad]), [""; 0]);
}

#[test]
fn a_broad_wildcard_that_loosens_an_included_rule_is_a_warning() {
    for (rule, lifted) in [
        (
            "paths: [/proc/**], action: allow",
            "`pagemap` of `baseline`, as well as `page-frames`, `process-memory`, `kernel-memory`, `kernel-log`",
        ),
        (
            "paths: [/proc/*/p*], action: cap, maxBytes: 2MiB",
            "`pagemap` of `baseline`",
        ),
    ] {
        let found = warnings(&[&format!("name: r, {rule}")]);
        assert!(
            matches!(&found[..], [only] if only.starts_with("policy.lifts-include") && only.ends_with(lifted)),
            "{found:?}"
        );
    }
}

#[test]
fn a_deliberate_exception_or_a_stricter_rule_is_no_warning() {
    for rules in [
        &["name: r, paths: [/proc/*/pagemap], action: allow"][..],
        &["name: r, paths: [/sys/kernel/debug/dri/**], action: allow"],
        &["name: r, paths: [/proc/**], action: deny"],
        &["name: r, paths: [/proc/*/p*], action: cap, maxBytes: 1MiB"],
        &[
            "name: a, paths: [/proc/*/pagemap], action: deny",
            "name: b, paths: [/proc/*/p*], action: allow",
        ],
    ] {
        assert_eq!(warnings(rules), [""; 0], "{rules:?}");
    }
}

#[test]
fn a_rule_that_does_nothing_or_too_much_is_a_warning() {
    for (rule, code) in [
        ("paths: [/proc/acpi], action: deny", "folder-path"),
        ("paths: [/proc/scsi], action: deny", "folder-path"),
        (
            "paths: [/sys/devices/virtual/powercap], action: deny",
            "folder-path",
        ),
        ("paths: [/dev/**], action: deny", "denies-null"),
        ("paths: [/dev/my-udev-link], action: deny", "unknown-device"),
        (
            "paths: [/dev/zero], action: allow, mode: audit",
            "idle-rule",
        ),
    ] {
        let found = warnings(&[&format!("name: r, {rule}")]);
        let has_code = |only: &str| only.starts_with(&format!("policy.{code}]"));
        assert!(
            matches!(&found[..], [only] if has_code(only)),
            "{rule}: {found:?}"
        );
    }
    let cured = [
        "name: a, paths: [/dev/null], action: allow",
        "name: b, paths: [/dev/**, /proc/acpi/**, /dev/ttyUSB*, /dev/char/511:*], action: deny",
    ];
    assert_eq!(warnings(&cured), [""; 0]);
}

#[test]
fn an_executable_with_arguments_is_a_warning() {
    let stderr = |program| {
        check(named(
            "p",
            &format!("workloads: [{{ executable: {program} }}]\ninclude: [baseline]"),
        ))
        .stderr
    };
    assert!(stderr("python3 agent.py").starts_with("warning[policy.executable-arguments]"));
    assert_eq!(stderr("/opt/My Agent/agent"), "");
}

#[test]
fn missing_workloads_is_a_warning_that_can_be_made_fatal() {
    let dir = ScratchDir::new().with("p.yaml", named("p", "include: [baseline]"));
    for (args, status) in [("check p.yaml", 0), ("check --deny-warnings p.yaml", 1)] {
        let result = dir.run(args);
        assert_eq!(result.status, Some(status));
        assert!(
            result.stderr.starts_with("warning[policy.no-workloads]"),
            "{result:?}"
        );
    }
}
