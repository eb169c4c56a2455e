//! `env`, `user` and `unit`, and files that hold only comments.

use crate::support::{CommandResult, ScratchDir, check, minimal, named};

fn selecting(selector: &str) -> CommandResult {
    check(named(
        "p",
        &format!("workloads: [{{ {selector} }}]\ninclude: [baseline]"),
    ))
}

#[test]
fn selectors_are_taken_as_people_write_them() {
    for selector in [
        "env: AI_AGENT",
        "env: AGENT=a b=c",
        "env: EMPTY=",
        "user: 1001",
        "user: '1001'",
        "env: USER=agent",
        "unit: agent",
        "unit: agent@*.service",
        "unit: run-*.scope",
    ] {
        selecting(selector).clean();
    }
}

#[test]
fn selectors_that_cannot_work_are_refused() {
    for (code, selectors) in [
        (
            "whole-host",
            &[
                "user: root",
                "user: 0",
                "env: PATH",
                "env: HOME=/",
                "env: TERM=linux",
                "env: USER=root",
                "unit: -.slice",
                "unit: init.scope",
                "unit: '*'",
                "unit: '*.service'",
            ][..],
        ),
        (
            "invalid-selector",
            &["env: $AGENT", "env: A=*", "env: =1", "env: A=\"1\""],
        ),
        (
            "invalid-name",
            &[
                "user: -1",
                "user: 4294967295",
                "user: a b",
                "unit: /a.service",
            ],
        ),
        ("invalid-pattern", &["unit: agent.timer"]),
    ] {
        for selector in selectors {
            selecting(selector).assert_refused(&format!("policy.{code}"));
        }
    }
}

#[test]
fn a_file_of_comments_in_a_directory_is_skipped() {
    let dir = ScratchDir::new().with("all/off.yaml", "\u{feff}# kind: ReadPolicy\r\n---\r\n");
    assert_eq!(dir.run("check all").status, Some(1));
    let result = dir.with("all/on.yaml", minimal("on")).run("check all");
    assert_eq!(result.status, Some(0));
    assert!(
        result
            .stderr
            .starts_with("warning[policy.empty]: all/off.yaml"),
        "{result:?}"
    );
}

#[test]
fn an_unknown_user_is_a_warning() {
    let result = selecting("user: first.last");
    assert_eq!(result.status, Some(0));
    assert!(result.stderr.starts_with("warning[policy.unknown-user]"));
}
