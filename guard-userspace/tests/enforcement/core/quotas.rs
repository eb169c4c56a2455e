//! A run that uses up its quota of a kernel table is refused and named. Other runs still work.

use std::fs::{self, File};

use serde_json::json;

use crate::{
    probe::{Outcome, Plan, Probe, Request},
    support::{
        Case, Cgroup, Guard, Launch, MIB, NOBODY, Setup,
        events::{self, assert_has},
        host,
        metrics::{self, metric},
        policy::{self, DENIED, URANDOM, ZERO},
        scratch, wait_until,
    },
};

const CAPACITY: u64 = 256;
const SMALL_TABLES: [&str; 6] = [
    "--max-threads",
    "256",
    "--max-open-files",
    "256",
    "--metrics",
    metrics::ADDRESS,
];

#[derive(Clone, Copy, Debug)]
enum Leak {
    Files,
    Threads,
    AuditedFiles,
    AuditedThreads,
}

pub fn cases() -> Vec<Case> {
    use Leak::*;
    Case::each(
        a_leaker_fails_alone_and_is_named,
        [Files, Threads, AuditedFiles, AuditedThreads],
    )
    .chain([
        Case::new(a_run_with_no_quota_left_reads_no_capped_file),
        Case::new(a_child_born_past_the_quota_during_a_pause_keeps_its_tag),
        Case::new(each_cgroup_and_each_start_of_a_program_is_a_run),
    ])
    .map(Case::guest_only)
    .collect()
}

fn a_leaker_fails_alone_and_is_named(leak: Leak) {
    let is_audited = matches!(leak, Leak::AuditedFiles | Leak::AuditedThreads);
    let (table, errno) = match leak {
        Leak::Files | Leak::AuditedFiles => ("files", libc::ENFILE),
        Leak::Threads | Leak::AuditedThreads => ("threads", libc::EAGAIN),
    };
    let overfill = |probe: &Probe| match table {
        "files" => probe.ask(Request::LeakFiles(URANDOM.into(), CAPACITY)),
        _ => probe.ask(Request::LeakThreads(CAPACITY)),
    };
    let guard = Guard::start(&SMALL_TABLES);
    let flags = ["--task", "leaky", "--audit"];
    let leaker = Probe::under(guard.exec(&flags[..2 + usize::from(is_audited)]));

    let leaked = overfill(&leaker);
    if is_audited {
        assert_eq!(leaked, Outcome::done(CAPACITY));
    } else {
        assert_eq!(leaked.errno, Some(errno), "{leaked:?}");
        assert!(
            (CAPACITY / 5..=CAPACITY / 4).contains(&leaked.amount),
            "{leaked:?}"
        );
    }
    assert_eq!(overfill(&Probe::unguarded()), Outcome::done(CAPACITY));
    assert_other_runs_work(&guard);

    let event = guard.await_event(json!({"limitKind": "tableFull"}));
    assert_has(
        &event,
        json!({"table": table, "task": "leaky", "pid": leaker.pid, "enforced": !is_audited}),
    );
    let (run, status) = (event["run"].as_str().unwrap(), guard.status());
    let named = events::only(status["leakers"].as_array().unwrap());
    assert_has(
        named,
        json!({"run": run, "table": table, "pid": leaker.pid, "task": "leaky"}),
    );
    assert_ne!(status["counters"]["tableFull"], 0);
    let series = format!(
        r#"leaker_slots{{table="{table}",run="{run}",workload="{}"}}"#,
        guard.tag
    );
    assert_eq!(metric(&series), named["slots"].as_u64());

    leaker.finish().succeeds();
    wait_until("the slots to come back", || {
        guard.status()["tables"][table]["used"] == 0
    });
    assert_has(&guard.status(), json!({"leakers": null}));
    assert_eq!(metric(&series), None);
}

/// Tries a run of the leaker's own user, a run of another user, and an audited run.
fn assert_other_runs_work(guard: &Guard) {
    for (user, flags) in [(0, &[][..]), (NOBODY, &[]), (NOBODY, &["--audit"])] {
        let mut other = Probe::as_user(user);
        other.continue_under(guard.exec(flags));
        assert_eq!(other.ask(Request::Crowd(8)), Outcome::done(8));
        other.must(Request::LeakFiles(URANDOM.into(), 8));
        let child = other.child();
        let expected = if flags.is_empty() {
            Outcome::capped(MIB)
        } else {
            Outcome::STREAMED
        };
        assert_eq!(child.stream(URANDOM), expected);
        guard.await_event(json!({"pid": child.pid, "limitKind": "maxBytes"}));
    }
}

fn a_run_with_no_quota_left_reads_no_capped_file() {
    let guard = Guard::start(&SMALL_TABLES);
    let hoarder = guard.probe();
    let first = hoarder.open(ZERO);
    hoarder.ask(Request::LeakFiles(ZERO.into(), CAPACITY));

    let refused = Outcome::stopped(0, libc::ENFILE);
    assert_eq!(hoarder.child().stream(URANDOM), refused);
    let handed = hoarder.adopt(File::open(ZERO).unwrap());
    assert_eq!(hoarder.read(handed, Plan::STREAM), refused);
    assert_eq!(hoarder.read(first, Plan::STREAM), Outcome::capped(MIB));
    assert_eq!(hoarder.sample(DENIED), Outcome::DENIED);
    assert_eq!(
        hoarder.sample("/proc/uptime"),
        Outcome::SAMPLED,
        "no rule is about it"
    );

    hoarder.must(Request::Close(first));
    wait_until("the slot to come back", || {
        hoarder.read(handed, Plan::STREAM) == Outcome::capped(MIB)
    });
}

fn a_child_born_past_the_quota_during_a_pause_keeps_its_tag() {
    let guard = Guard::start(&SMALL_TABLES);
    let leaker = guard.probe();
    assert_eq!(
        leaker.ask(Request::LeakThreads(CAPACITY)).errno,
        Some(libc::EAGAIN)
    );
    guard.command("pause").finish().succeeds();
    let child = leaker.child();
    guard.command("resume").finish().succeeds();
    assert_eq!(child.sample(DENIED), Outcome::DENIED);
}

fn each_cgroup_and_each_start_of_a_program_is_a_run() {
    let (setup, name) = (Setup::new(), scratch::unique());
    let program = setup.scratch.path(&name);
    fs::hard_link(host::probe(), &program).unwrap();
    let workloads = json!([{"cgroup": format!("/{name}-*")}, {"executable": name}]);
    setup.set_policy(&policy::document(
        "runs",
        json!({"workloads": workloads, "rules": policy::rules()}),
    ));
    let _guard = setup.start(&SMALL_TABLES);
    let cgroups = ["a", "b"].map(|suffix| Cgroup::new(&format!("/{name}-{suffix}")));

    for [leaker, other] in [
        cgroups.each_ref().map(Cgroup::probe),
        [(); 2].map(|()| Probe::from_binary(&program)),
    ] {
        let leaked = leaker.ask(Request::LeakFiles(ZERO.into(), CAPACITY));
        assert_eq!(leaked.errno, Some(libc::ENFILE), "{leaked:?}");
        assert_eq!(other.stream(ZERO), Outcome::capped(MIB));
    }
}
