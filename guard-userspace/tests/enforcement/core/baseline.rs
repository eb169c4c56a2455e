//! The built-in rule sets: accidents stop, and honest readers never notice.

use serde_json::json;

use crate::{
    probe::{Outcome, Plan, Probe, Request, Way},
    support::{
        Case, GIB, KIB, MIB, Role, Scratch, Shared,
        events::{assert_after, assert_has},
        host,
        policy::{PAGEMAP, URANDOM, ZERO},
    },
};

pub fn cases() -> Vec<Case> {
    let streams = Case::each(
        streaming_pagemap_is_stopped,
        [
            Way::Read,
            Way::Readv,
            Way::TellAndRead,
            Way::Pread,
            Way::Preadv2,
        ],
    );
    streams
        .chain([
            Case::new(seeking_in_pagemap_is_untouched),
            Case::new(ordinary_pseudo_files_are_untouched),
            Case::new(strict_keeps_other_processes_secrets).exact(),
            Case::dangerous(harmful_files_are_denied_at_open).exact(),
        ])
        .collect()
}

fn streaming_pagemap_is_stopped(way: Way) {
    let guard = Shared::guard();
    let (reader, plan) = (guard.probe_in(Role::Baseline), Plan::STREAM.by(way));
    assert_eq!(
        Probe::unguarded().read_file(PAGEMAP, plan),
        Outcome::STREAMED
    );

    let pagemap = reader.open(PAGEMAP);
    reader.assert_stopped(pagemap, plan, Outcome::capped(MIB));
    assert_eq!(reader.read(pagemap, plan), Outcome::capped(0));
    let expected = json!({
        "action": "cap", "path": format!("/proc/{}/pagemap", reader.pid),
        "limit": MIB, "limitKind": "maxSequential",
    });
    let event = guard.await_event(json!({"task": reader.task}));
    assert_has(&event, expected);
    assert_after(&event, MIB);
}

fn seeking_in_pagemap_is_untouched() {
    let guard = Shared::guard();
    let (reader, other) = (guard.probe_in(Role::Baseline), Probe::unguarded());
    for path in [PAGEMAP, &format!("/proc/{}/pagemap", other.pid)] {
        // Only an engine that sees the first read can tell a seek to offset 8 from a stream that
        // began at 0.
        let near = if host::is_exact() { 8 } else { GIB };
        for offset in [near, 170 * GIB, 255 * GIB] {
            let plan = Plan {
                offset,
                ..Plan::STREAM
            }
            .by(Way::Pread);
            assert_eq!(
                reader.read_file(path, plan),
                Outcome::STREAMED,
                "{path} at {offset}"
            );
        }
        let pagemap = reader.open(path);
        for offset in [near, 170 * GIB] {
            reader.must(Request::SeekTo(pagemap, offset));
            assert_eq!(
                reader.read(pagemap, Plan::STREAM),
                Outcome::STREAMED,
                "{path} from {offset}"
            );
        }
        assert_eq!(
            reader.read_file(path, Plan::STREAM.by(Way::RewindAndRead)),
            Outcome::STREAMED
        );
    }
    guard.assert_no_event_from(&reader);
}

fn ordinary_pseudo_files_are_untouched() {
    let guard = Shared::guard();
    let (reader, control) = (guard.probe_in(Role::Baseline), Probe::unguarded());
    for path in [
        ZERO,
        URANDOM,
        "/dev/random",
        "/dev/full",
        "/proc/kallsyms",
        "/sys/kernel/btf/vmlinux",
    ] {
        let outcome = reader.stream(path);
        assert!(
            outcome.errno.is_none() && outcome.amount > MIB,
            "{path}: {outcome:?}"
        );
    }
    for name in ["maps", "smaps", "mountinfo", "environ", "net/tcp"] {
        let outcome = reader.stream(&format!("/proc/{}/{name}", control.pid));
        assert!(
            outcome.errno.is_none() && outcome.amount > 0,
            "{name}: {outcome:?}"
        );
    }
    for path in ["/proc/self/mem", "/dev/null", "/dev/tty"] {
        assert_eq!(
            reader.try_open(path).errno,
            control.try_open(path).errno,
            "{path}"
        );
    }
    let for_ever = Plan::up_to(1100 * KIB).by(Way::RewindAndRead);
    assert_eq!(reader.read_file("/proc/self/status", for_ever).errno, None);
    guard.assert_no_event_from(&reader);
}

fn strict_keeps_other_processes_secrets() {
    let guard = Shared::guard();
    let (reader, other) = (guard.probe_in(Role::Strict), Probe::unguarded());
    for name in ["environ", "mem", "pagemap"] {
        let path = format!("/proc/{}/{name}", other.pid);
        other.open(&path);
        assert_eq!(reader.try_open(&path), Outcome::DENIED, "{path}");
    }
    assert_eq!(reader.try_open(PAGEMAP), Outcome::DENIED);
    assert_eq!(reader.sample("/proc/self/environ"), Outcome::SAMPLED);
    assert_eq!(reader.sample(URANDOM), Outcome::SAMPLED);
}

fn harmful_files_are_denied_at_open() {
    let guard = Shared::guard();
    let (reader, control) = (guard.probe_in(Role::Baseline), Probe::unguarded());
    let scratch = Scratch::new();
    let mut paths = [
        "/proc/kcore",
        "/proc/kmsg",
        "/dev/mem",
        "/dev/port",
        "/sys/power/wakeup_count",
    ]
    .map(String::from)
    .to_vec();
    let elsewhere = [
        ("tracefs", "trace_pipe"),
        ("tracefs", "per_cpu/cpu0/trace_pipe_raw"),
        ("debugfs", "sleep_time"),
        ("securityfs", "apparmor/revision"),
    ];
    for (index, (kind, name)) in elsewhere.into_iter().enumerate() {
        let dir = scratch.make_dir(&index.to_string());
        reader.mount(kind, &dir);
        control.mount(kind, &dir);
        paths.push(format!("{dir}/{name}"));
    }

    assert_eq!(
        reader.sample("/proc/1/environ"),
        Outcome::SAMPLED,
        "systemd tools read it"
    );

    // Which of these exist depends on the kernel's configuration.
    paths.retain(|path| control.read_file(path, Plan::up_to(0)).errno.is_none());
    assert!(paths.len() >= 4, "{paths:?}");
    for path in paths {
        assert_eq!(reader.try_open(&path), Outcome::DENIED, "{path}");
    }
}
