//! Every system call that reads is denied and capped.

use crate::{
    probe::{Outcome, Plan, Probe, Way},
    support::{
        Case, KIB, MIB, Role, Shared,
        host::{self, Engine},
        policy::{CPUS, DENIED, MEMINFO, PAGEMAP, URANDOM, ZERO},
        skip,
    },
};

pub fn cases() -> Vec<Case> {
    use Way::*;
    let beside_the_usual_calls = Case::each(denied_and_capped, [Aio, IoUring, IoUringWorker]);
    Case::each(
        denied_and_capped,
        [Read, Pread, Readv, Preadv2, Sendfile, Splice],
    )
    .chain(beside_the_usual_calls.map(|it| it.unsupported_by(&[Engine::Seccomp, Engine::Watch])))
    .chain(Case::each(one_enormous_call_is_refused, [Read, Pread, Sendfile]).map(Case::exact))
    .chain([
        Case::new(a_call_that_crosses_the_limit_is_the_last).exact(),
        Case::new(a_large_buffer_alone_is_no_reason_to_refuse),
    ])
    .collect()
}

/// Whether the kernel cannot read the file this way at all. Only known gaps are accepted.
#[track_caller]
fn is_not_offered(way: Way, path: &str, control: Outcome) -> bool {
    match (control.amount, control.errno, way) {
        (0, Some(libc::ENOSYS | libc::EPERM), Way::Aio | Way::IoUring | Way::IoUringWorker) => {
            skip("this kernel has it turned off")
        }
        // These need `splice_read` and `read_iter`, which not every file has.
        (0, Some(libc::EINVAL), Way::Sendfile | Way::Splice | Way::Aio) => {
            print!("[{path} has none] ");
            true
        }
        _ => false,
    }
}

fn denied_and_capped(way: Way) {
    let guard = Shared::guard();
    let (reader, control) = (guard.probe_in(Role::Enforced), Probe::unguarded());

    let mut capped = Vec::new();
    let files = [
        (ZERO, MIB),
        (URANDOM, MIB),
        (PAGEMAP, MIB),
        (MEMINFO, 512),
        (CPUS, 1),
    ];
    for (path, limit) in files {
        let chunk = limit.div_ceil(16);
        let plan = Plan {
            chunk,
            ..Plan::up_to(limit + 2 * chunk)
        }
        .by(way);
        let unguarded = control.read_file(path, plan);
        if !is_not_offered(way, path, unguarded) {
            assert!(
                unguarded.errno.is_none() && unguarded.amount > limit,
                "{path}, unguarded: {unguarded:?}"
            );
            // A short read shifts the later ones, and then the last crosses the limit.
            let outcome = reader.read_file(path, plan.until_refused());
            assert_eq!(outcome.errno, Some(libc::EFBIG), "{path}: {outcome:?}");
            assert!(
                outcome.amount >= limit && (outcome.amount < limit + chunk || !host::is_exact()),
                "{path}: {outcome:?}"
            );
            capped.push(path);
        }
    }

    let mut denied = Vec::new();
    for path in [DENIED, "/dev/full"] {
        let mut reader = Probe::unguarded();
        let [first, second] = [(); 2].map(|()| reader.open(path));
        let unguarded = reader.read(first, Plan::SAMPLE.by(way));
        if !is_not_offered(way, path, unguarded) {
            assert_eq!(unguarded, Outcome::SAMPLED, "{path}, unguarded");
            reader.continue_under(guard.exec_in(Role::Enforced, &[]));
            reader.assert_stopped(second, Plan::SAMPLE.by(way), Outcome::DENIED);
            denied.push(path);
        }
    }

    assert!(
        !capped.is_empty() && !denied.is_empty(),
        "capped {capped:?}, denied {denied:?}"
    );
}

fn one_enormous_call_is_refused(way: Way) {
    if !host::kernel_is_at_least(5, 15) {
        skip("the kernel shows the size of a request from 5.15");
    }
    let guard = Shared::guard();
    let (reader, control) = (guard.probe_in(Role::Enforced), Probe::unguarded());
    let mut tried = 0;
    for path in [ZERO, URANDOM, PAGEMAP] {
        let unguarded = control.read_file(path, Plan::once(4 * MIB).by(way));
        if !is_not_offered(way, path, unguarded) {
            assert_eq!(unguarded, Outcome::done(4 * MIB), "{path}, unguarded");
            let guarded = reader.read_file(path, Plan::once(512 * MIB).by(way));
            assert_eq!(guarded, Outcome::capped(0), "{path}");
            tried += 1;
        }
    }
    assert!(tried > 0);

    if way == Way::Read {
        let sequential = guard
            .probe_in(Role::Baseline)
            .read_file(PAGEMAP, Plan::once(512 * MIB));
        assert_eq!(sequential, Outcome::capped(0));
    }
}

fn a_call_that_crosses_the_limit_is_the_last() {
    let guard = Shared::guard();
    let plan = Plan {
        chunk: 1536 * KIB,
        ..Plan::up_to(3 * MIB)
    };
    assert_eq!(
        Probe::unguarded().read_file(ZERO, plan),
        Outcome::done(plan.bound)
    );
    assert_eq!(
        guard.probe_in(Role::Enforced).read_file(ZERO, plan),
        Outcome::capped(plan.chunk)
    );
}

fn a_large_buffer_alone_is_no_reason_to_refuse() {
    let guard = Shared::guard();
    let reader = guard.probe_in(Role::Enforced);
    let one_call = Plan {
        bound: 1,
        ..Plan::once(64 * MIB)
    };

    let seq_file = reader.read_file(MEMINFO, one_call);
    assert!(
        seq_file.errno.is_none() && seq_file.amount > 0,
        "{seq_file:?}"
    );
    let into_a_pipe = one_call.by(Way::Splice);
    assert_eq!(
        reader.read_file(URANDOM, into_a_pipe),
        Probe::unguarded().read_file(URANDOM, into_a_pipe)
    );
}
