//! Input at a stated limit loads; input past it is refused.

use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::support::{ScratchDir, check, minimal, named, with_rules};

fn padded(name: &str, bytes: usize) -> String {
    let policy = minimal(name);
    let padding = "#".repeat(bytes - policy.len());
    policy + &padding
}

#[test]
fn policies() {
    let policies = |count| {
        (0..count)
            .map(|index| minimal(&format!("p{index}")) + "---\n")
            .collect::<String>()
    };
    assert_eq!(check(policies(256)).clean().lines().count(), 256);
    check(policies(257)).assert_refused("policy.too-many-policies");
}

#[test]
fn patterns_not_counting_the_built_in_ones() {
    let policy = |count| {
        let rules: Vec<_> = (0..count)
            .map(|index| format!("name: r{index}, paths: [/proc/*/file{index}], action: allow"))
            .collect();
        with_rules(&rules.iter().map(String::as_str).collect::<Vec<_>>()) + "  include: [strict]\n"
    };
    check(policy(4096)).clean();
    check(policy(4097)).assert_refused("policy.too-many-patterns");
}

#[test]
fn selectors() {
    let policy = |count| {
        named(
            "p",
            &format!(
                "include: [baseline]\nworkloads:\n{}",
                "- tag: t\n".repeat(count)
            ),
        )
    };
    check(policy(4096)).clean();
    check(policy(4097)).assert_refused("policy.too-many-selectors");
}

#[test]
fn bytes_and_files() {
    check(padded("p", 1 << 20)).clean();
    check(padded("p", (1 << 20) + 1)).assert_refused("policy.too-large");
    let dir = |files, bytes| {
        (0..files).fold(ScratchDir::new(), |dir, index| {
            dir.with(
                &format!("{index}.yaml"),
                padded(&format!("p{index}"), bytes),
            )
        })
    };
    dir(17, 1 << 20)
        .run("check .")
        .assert_refused("policy.too-large");
    dir(1025, 200)
        .run("check .")
        .assert_refused("policy.too-large");
}

#[test]
fn alias_bombs() {
    let mut doubling = "a0: &a0 [x, x]\n".to_owned();
    doubling
        .extend((1..64).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)));
    let repeating = format!("a: &a {}\nb: [{}]", "x".repeat(500_000), "*a,".repeat(1000));
    let flat = format!("[{}]", "a,".repeat(500_000));
    for text in [doubling, repeating, flat] {
        check(text).assert_refused("policy.too-complex");
    }
}

#[test]
fn nesting() {
    let indented: String = (0..1000).map(|depth| " ".repeat(depth) + "a:\n").collect();
    for text in [
        "[".repeat(100_000),
        "- ".repeat(100_000),
        "{a: ".repeat(100) + &"}".repeat(100),
        indented,
    ] {
        check(text).assert_refused("policy.too-deep");
    }
}

#[test]
fn patterns_that_the_matcher_cannot_hold() {
    let paths: Vec<_> = ('a'..='z')
        .map(|letter| format!("/proc/sys/*{letter}*{letter}*"))
        .collect();
    let rules: Vec<_> = paths
        .iter()
        .zip(1..)
        .map(|(path, index)| {
            format!("name: r{index}, paths: [{path}], action: cap, maxBytes: {index}")
        })
        .collect();
    check(with_rules(
        &rules.iter().map(String::as_str).collect::<Vec<_>>(),
    ))
    .assert_refused("policy.too-complex");
}

#[test]
fn a_device_a_pseudo_file_or_an_idle_pipe_is_not_waited_for() {
    let dir = ScratchDir::new();
    mknodat(CWD, dir.path("pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    dir.run("check pipe").assert_refused("policy.empty");
    for path in ["/dev/null", "/proc/self/status"] {
        dir.run(&format!("check {path}"))
            .assert_refused("policy.unreadable");
        dir.run(&format!("report {path}"))
            .assert_refused("report.unreadable");
    }
}
