//! Where the watch engine may not trace, it still ends an accident before the kernel has to.

use std::fs;

use serde_json::json;

use super::{
    Memory,
    streams::{HOARDERS, Hoarder, SLURP, hoarding},
};
use crate::{
    probe::{Confinement, Probe, Request},
    programs::Script,
    support::{
        Case, Launch, Mount, NOBODY, Role, Scratch, Setup, events,
        host::{self, Engine},
        skip, wait_until,
    },
};

const SCOPE: &str = "/proc/sys/kernel/yama/ptrace_scope";

/// Why the watcher may not trace.
#[derive(Clone, Copy, Debug)]
enum Obstacle {
    /// Only root may trace.
    Yama2,
    /// Only an ancestor may, which the watcher of `attach` is not.
    AttachedAtYama1,
}

pub fn cases() -> Vec<Case> {
    let rows = [Obstacle::Yama2, Obstacle::AttachedAtYama1]
        .into_iter()
        .flat_map(|obstacle| {
            let large = [
                Hoarder::Tail,
                Hoarder::FourSlurpers,
                Hoarder::NodeStreamingPagemap,
            ]
            .map(|it| (it, Memory::Host));
            (HOARDERS
                .map(|it| (it, Memory::Limited))
                .into_iter()
                .chain(large))
            .map(move |(row, memory)| (obstacle, row, memory))
        });
    let cases = Case::each(nothing_is_oom_killed, rows).chain([
        Case::new(dev_zero_is_stopped_under_gvisor),
        Case::new(an_agent_that_reads_pagemap_by_lines_is_ended_in_time),
    ]);
    cases.map(|it| it.only_for(&[Engine::Watch])).collect()
}

struct Yama(Vec<u8>);

impl Yama {
    /// Sets `ptrace_scope` until this is dropped. Skips the test unless the scope is `from`, so
    /// that each test runs in only one of the two guests.
    fn raise(from: &str, scope: &str) -> Self {
        let before = fs::read(SCOPE).unwrap();
        if before.trim_ascii() != from.as_bytes() {
            skip(format!("the guest with Yama at {from} runs it"));
        }
        fs::write(SCOPE, scope).unwrap();
        Self(before)
    }
}

impl Drop for Yama {
    fn drop(&mut self) {
        fs::write(SCOPE, &self.0).unwrap();
    }
}

fn nothing_is_oom_killed((obstacle, hoarder, memory): (Obstacle, Hoarder, Memory)) {
    let (dir, log) = (Scratch::new(), Scratch::new());
    let _tmpfs = Mount::tmpfs(&dir.path(""), c"size=100%");
    let (program, script, _) = hoarding(hoarder, memory, &dir.path("file"));
    let (_yama, guard) = match obstacle {
        Obstacle::Yama2 => (Yama::raise("0", "2"), String::new()),
        Obstacle::AttachedAtYama1 => {
            log.open_to_all();
            let (readguard, events) = (host::readguard().display(), log.path("events"));
            let attach = log.write(
                "attach",
                format!("{readguard} attach --events {events} $$ && exec \"$@\""),
            );
            let user = host::as_nobody().words().join(" ".as_ref());
            (
                Yama::raise("1", "1"),
                format!("GUARD='{} sh {attach}'; ", user.display()),
            )
        }
    };
    let (finished, mut found) = memory.guarded(&[program], &(guard + &script));
    wait_until(&format!("a kill, after {finished:?} {found:?}"), || {
        found.extend(events::parse(&log.read("events")));
        !events::with(&found, json!({"killed": true})).is_empty()
    });
    assert!(
        !finished.stderr.contains("ile too large"),
        "it was traced: {finished:?}"
    );
}

fn dev_zero_is_stopped_under_gvisor() {
    let readguard = host::readguard().display();
    let sandbox = "runsc --network=none --ignore-cgroups --root $PWD/state do";
    let script = Script::new(
        &["runsc", "python3"],
        &format!("{sandbox} {readguard} exec --engine watch -- {SLURP}"),
    );
    let (finished, _) = Memory::Host.guarded_by(&[], ":", |_| {
        script.slow().privileged().as_harness(Role::Baseline)
    });
    finished
        .exits(1)
        .says("File too large")
        .says("endless-devices");
}

/// As in the incident, where Docker forbade ptrace.
fn an_agent_that_reads_pagemap_by_lines_is_ended_in_time() {
    let (setup, agent, before) = (Setup::new(), Probe::as_user(NOBODY), host::oom_kills());
    setup.scratch.open_to_all();
    agent.must(Request::Confine(Confinement::DisableCall(libc::SYS_ptrace)));
    let mut exec = setup.command("exec");
    exec.args(["--events", &setup.event_file(), "--"])
        .arg(host::program("python3"));
    exec.args([
        "-c",
        "for line in open('/proc/self/page' + 'map', 'rb'): pass",
    ]);
    agent.finish_as(&exec).dies_of(libc::SIGKILL);
    assert_eq!(host::oom_kills(), before);
    setup.await_event(json!({"rule": "pagemap", "killed": true}));
}
