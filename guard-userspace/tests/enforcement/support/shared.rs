//! One guard for all the tests that leave its policies alone, since a start
//! takes seconds under emulation. Each run has a task id of its own, which
//! keeps the tests' events apart. Without eBPF, each run is given
//! that guard's policies and its log instead.

use std::{
    ops::Deref,
    process::Command,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
};

use serde_json::{Value, json};

use super::{
    Guard, MIB, Setup, events, host,
    policy::{self, DENIED, ZERO, cap, deny},
    scratch, wait_until,
};
use crate::probe::{Plan, Probe, Request};

static GUARD: Mutex<Option<Fixture>> = Mutex::new(None);

enum Fixture {
    Running(Guard),
    Files(Setup),
}

/// A tag of the shared guard.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    /// [`policy::rules`], with `TEST_TASK` as `taskEnv`.
    Enforced,
    /// [`policy::rules`], in audit mode.
    Audited,
    /// Several policies at once.
    Layered,
    /// Wildcards and exceptions.
    Patterns,
    /// `maxRetained: 16MiB` on `/dev/zero`.
    Retained,
    /// `maxMemoryShare: 2%` on `/dev/zero`, and `maxDiskShare: 50%` on `/dev/full`.
    Shares,
    /// The same in audit mode.
    AuditedShares,
    /// `maxDiscarded: 32MiB` on `/dev/zero`, `maxWalked: 1MiB` on `pagemap`, and 1 KiB of tracefs.
    Streams,
    /// Rules that kill, are quiet, or only report.
    RuleOptions,
    /// Selected by one policy, and excluded from another.
    Exempt,
    Baseline,
    Strict,
}

pub struct Shared(MutexGuard<'static, Option<Fixture>>);

impl Shared {
    pub fn guard() -> Self {
        let mut slot = GUARD.lock().unwrap_or_else(PoisonError::into_inner);
        let has_ended = |fixture: &mut Fixture| match fixture {
            Fixture::Running(guard) => guard.process.has_ended(),
            Fixture::Files(_) => false,
        };
        if slot.as_mut().is_none_or(has_ended) {
            let setup = Setup::new();
            setup.set_policy(&policies(&setup));
            *slot = Some(if host::tests_ebpf() {
                Fixture::Running(setup.start(&[]))
            } else {
                Fixture::Files(setup)
            });
        }
        Self(slot)
    }

    pub fn stop() {
        GUARD.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    pub fn running(&self) -> Option<&Guard> {
        match self.0.as_ref()? {
            Fixture::Running(guard) => Some(guard),
            Fixture::Files(_) => None,
        }
    }

    pub fn tag_of(&self, role: Role) -> String {
        tag_of(self, role)
    }

    /// `readguard exec FLAGS --`, to which the caller appends a command.
    pub fn exec_in(&self, role: Role, flags: &[&str]) -> Command {
        let policy = self.policy_file();
        let own: &[&str] = if self.running().is_some() {
            &[]
        } else {
            &["--policy", &policy]
        };
        self.exec_as(&self.tag_of(role), &[own, flags].concat())
    }

    /// The same, with its events in the shared log.
    pub fn logged_in(&self, role: Role, flags: &[&str]) -> Command {
        let log = self.event_file();
        let own: &[&str] = if self.running().is_some() {
            &[]
        } else {
            &["--events", &log]
        };
        self.exec_in(role, &[own, flags].concat())
    }

    #[track_caller]
    pub fn probe_in(&self, role: Role) -> Probe {
        let task = scratch::unique();
        let mut probe = Probe::under(self.logged_in(role, &["--task", &task]));
        probe.task = task;
        probe
    }

    /// Waits for the log to catch up, and returns its events with `fields`. Of folded repeats,
    /// only the first is sure to be there.
    #[track_caller]
    pub fn settled(&self, fields: Value) -> Vec<Value> {
        // Events keep their order, so once a new one is in the log, so is all before it.
        let marker = self.probe_in(Role::Enforced);
        marker.assert_denied(DENIED);
        self.await_event(json!({"task": marker.task}));
        events::with(&self.events(), fields)
    }

    /// Has an audited probe follow a plan on one open file, which must succeed. Where the engine
    /// acts late, that is repeated until an event has `fields`. Returns how much was read.
    #[track_caller]
    pub fn read_until_reported(
        &self,
        probe: &Probe,
        path: &str,
        plan: Plan,
        mut fields: Value,
    ) -> u64 {
        if !probe.task.is_empty() {
            fields["task"] = probe.task.clone().into();
        }
        let plan = match host::is_exact() {
            true => plan,
            false => Plan {
                bound: plan.bound.max(plan.chunk << 14).min(64 * MIB),
                ..plan.endless()
            },
        };
        let (file, mut read) = (probe.open(path), 0);
        wait_until("the finding", || {
            let delivered = probe.must(Request::Read(file, plan));
            assert!(delivered >= plan.bound, "{path} gave {delivered}");
            read += delivered;
            host::is_exact() || self.events().iter().any(|it| events::has(it, &fields))
        });
        probe.must(Request::Close(file));
        read
    }

    #[track_caller]
    pub fn assert_no_event_from(&self, probe: &Probe) {
        events::assert_none(&self.settled(json!({"pid": probe.pid})));
    }
}

impl Deref for Shared {
    type Target = Setup;

    fn deref(&self) -> &Setup {
        match self.0.as_ref().unwrap() {
            Fixture::Running(guard) => guard,
            Fixture::Files(setup) => setup,
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(guard) = self.running().filter(|_| thread::panicking()) {
            guard.show_logs();
        }
    }
}

fn tag_of(setup: &Setup, role: Role) -> String {
    format!("{}-{role:?}", setup.tag).to_lowercase()
}

fn policies(setup: &Setup) -> String {
    let select = |role| json!([{"tag": tag_of(setup, role)}]);
    let allow = |name, path| json!({"name": name, "paths": [path], "action": "allow"});
    let with = |mut rule: Value, key: &str, value: Value| {
        rule[key] = value;
        rule
    };
    let shares = [
        cap("memory", ZERO, "maxMemoryShare", "2%"),
        cap("disk", "/dev/full", "maxDiskShare", "50%"),
    ];
    let specs = json!({
        "enforced": {"workloads": select(Role::Enforced), "taskEnv": "TEST_TASK", "rules": policy::rules()},
        "audited": {"workloads": select(Role::Audited), "mode": "audit", "rules": policy::rules()},
        "lenient": {"workloads": select(Role::Layered), "rules": [
            allow("allowed", DENIED),
            cap("zero", ZERO, "maxBytes", "2MiB"),
        ]},
        "severe": {"workloads": select(Role::Layered), "exclude": select(Role::Exempt), "rules": [
            deny("denied", DENIED),
            cap("zero", ZERO, "maxBytes", "1MiB"),
        ]},
        "trial": {"workloads": select(Role::Layered), "mode": "audit", "rules": [
            allow("allowed", DENIED),
            deny("uptime", "/proc/uptime"),
            cap("zero", ZERO, "maxBytes", "64KiB"),
        ]},
        "patterns": {"workloads": select(Role::Patterns), "include": ["baseline"], "rules": [
            allow("own-pagemap", "/proc/self/pagemap"),
            allow("ostype", "/proc/sys/kernel/ostype"),
            deny("sysctls", "/proc/sys/**"),
            deny("stat", "/proc/*/stat?"),
            deny("cpu", "/sys/devices/system/*/online"),
        ]},
        "retained": {"workloads": select(Role::Retained), "rules": [cap("zero", ZERO, "maxRetained", "16MiB")]},
        "shares": {"workloads": select(Role::Shares), "rules": shares},
        "shares-trial": {"workloads": select(Role::AuditedShares), "mode": "audit", "rules": shares},
        "streams": {"workloads": select(Role::Streams), "rules": [
            cap("discarded", ZERO, "maxDiscarded", "32MiB"),
            cap("random", policy::URANDOM, "maxDiscarded", "32MiB"),
            cap("walked", "/proc/*/pagemap", "maxWalked", "1MiB"),
            cap("tracing", "/sys/kernel/tracing/README", "maxBytes", "1KiB"),
        ]},
        "rule-options": {"workloads": select(Role::RuleOptions), "rules": [
            with(deny("fatal", policy::FULL), "kill", true.into()),
            with(cap("fatal-cap", policy::URANDOM, "maxBytes", "1MiB"), "kill", true.into()),
            with(deny("silent", "/proc/uptime"), "quiet", true.into()),
            with(cap("trial", ZERO, "maxBytes", "64KiB"), "mode", "audit".into()),
            cap("zero", ZERO, "maxBytes", "1MiB"),
        ]},
        "exempt": {"workloads": select(Role::Exempt), "rules": [deny("full", "/dev/full")]},
        "base": {"workloads": select(Role::Baseline), "include": ["baseline"]},
        "untrusted": {"workloads": select(Role::Strict), "include": ["strict"]},
    });
    let specs = specs.as_object().unwrap().iter();
    specs
        .map(|(name, spec)| policy::document(name, spec.clone()))
        .collect()
}
