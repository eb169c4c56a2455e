//! The accidents that people have reported, and the honest jobs that look like them.
//! They run real programs under `baseline` at full size, so all of them need a guest.

mod devices;
mod disks;
mod guard;
mod honest;
mod last_resort;
mod streams;
mod untraceable;

use serde_json::Value;

use crate::{
    programs::Script,
    support::{Case, Cgroup, Finished, MIB, Role, events, host, scratch},
};

pub fn cases() -> Vec<Case> {
    let modules = [
        honest::cases(),
        devices::cases(),
        guard::cases(),
        streams::cases(),
        disks::cases(),
        last_resort::cases(),
        untraceable::cases(),
    ];
    modules
        .into_iter()
        .flatten()
        .map(Case::guest_only)
        .collect()
}

const LIMIT: u64 = 500 * MIB;

/// The memory that a script has.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Memory {
    Host,
    Limited,
    MiB(u64),
}

impl Memory {
    fn bytes(self) -> u64 {
        match self {
            Self::Host => host::available_memory(),
            Self::Limited => LIMIT,
            Self::MiB(limit) => limit * MIB,
        }
    }

    fn run<T>(self, programs: &[&str], script: &str, run: impl FnOnce(Script) -> T) -> T {
        let cgroup = Cgroup::new(&format!("/{}", scratch::unique()));
        if self != Self::Host {
            cgroup.limit_memory(self.bytes());
        }
        let entry = cgroup.file("cgroup.procs");
        let script = format!("ulimit -c 0; echo $$ >{}; {script}", entry.display());
        let outcome = run(Script::new(programs, &script).slow());
        // Kill whatever an unguarded control has left running.
        std::fs::write(cgroup.file("cgroup.kill"), "1").ok();
        outcome
    }

    /// Runs a script that puts `$GUARD` before its commands. Nothing may be OOM-killed.
    #[track_caller]
    fn guarded(self, programs: &[&str], script: &str) -> (Finished, Vec<Value>) {
        self.guarded_by(programs, script, |it| it.as_harness(Role::Baseline))
    }

    #[track_caller]
    fn guarded_as_root(self, programs: &[&str], script: &str) -> (Finished, Vec<Value>) {
        self.guarded_by(programs, script, |it| {
            it.privileged().as_harness(Role::Baseline)
        })
    }

    #[track_caller]
    fn guarded_by(
        self,
        programs: &[&str],
        script: &str,
        run: impl FnOnce(Script) -> (Finished, Vec<Value>),
    ) -> (Finished, Vec<Value>) {
        let before = host::oom_kills();
        let (finished, log) = self.run(programs, script, run);
        assert_eq!(
            host::oom_kills(),
            before,
            "an OOM kill: {finished:?} {log:?}"
        );
        (finished, log)
    }

    /// The same, for a script that must succeed, print `expected`, and cause no event.
    #[track_caller]
    fn works(self, programs: &[&str], script: &str, expected: &str) {
        let (finished, log) = self.guarded(programs, script);
        events::assert_none(&log);
        finished.succeeds().says(expected);
    }

    fn unguarded(self, programs: &[&str], script: &str) -> Finished {
        self.run(programs, script, |it| it.unguarded())
    }
}
