//! The supervisor opens capped files, and must hand over none that the caller could not open.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use serde_json::json;

use super::gaps::{LONG, assert_capped_late};
use crate::{
    probe::{Confinement, Descendant, Outcome, Plan, Probe, Request},
    support::{
        Case, Launch, MIB, NOBODY, Role, Scratch, Setup, Shared, host,
        policy::{self, PAGEMAP, ZERO},
        skip,
    },
};

#[derive(Clone, Copy, Debug)]
enum Dropped {
    User,
    Capabilities,
    UserNamespace,
}

pub fn cases() -> Vec<Case> {
    Case::each(
        another_process_stays_closed_after_a_change_of,
        [Dropped::User, Dropped::Capabilities, Dropped::UserNamespace],
    )
    .chain([
        Case::new(a_dir_that_cannot_be_searched_stays_closed),
        Case::new(a_symlink_that_may_not_be_followed_is_not),
        Case::new(the_restrictions_of_openat2_hold),
        Case::new(what_openat2_refuses_is_refused),
        Case::new(a_landlock_domain_holds_and_spares_its_neighbours),
        Case::dangerous(a_device_cgroup_holds),
        Case::dangerous(yama_holds),
    ])
    .collect()
}

fn another_process_stays_closed_after_a_change_of(dropped: Dropped) {
    if !matches!(dropped, Dropped::UserNamespace) {
        host::require_root();
    }
    let guard = Shared::guard();
    for (mut probe, own) in [
        (Probe::unguarded(), Outcome::STREAMED),
        (guard.probe_in(Role::Enforced), Outcome::capped(MIB)),
    ] {
        // For the guarded probe, this is the supervisor itself.
        let parents = format!(
            "/proc/{}/pagemap",
            host::process_field(probe.pid, "PPid").unwrap()
        );
        assert_eq!(probe.sample(&parents), Outcome::SAMPLED);
        match dropped {
            Dropped::User => _ = probe.must(Request::SetUser(NOBODY)),
            Dropped::Capabilities => {
                _ = probe.must(Request::Confine(Confinement::DropCapabilities))
            }
            Dropped::UserNamespace => probe.continue_in(Descendant::UserNamespace),
        }
        assert_eq!(probe.sample(&parents), Outcome::DENIED);
        assert_eq!([probe.stream(PAGEMAP), probe.stream(ZERO)], [own; 2]);
    }
}

fn a_dir_that_cannot_be_searched_stays_closed() {
    host::require_root();
    let (guard, scratch) = (Shared::guard(), Scratch::new());
    let link = scratch.link("link", ZERO);
    fs::set_permissions(scratch.dir(), Permissions::from_mode(0o700)).unwrap();
    for probe in [Probe::unguarded(), guard.probe_in(Role::Enforced)] {
        assert_eq!(probe.sample(&link), Outcome::SAMPLED);
        probe.must(Request::SetUser(NOBODY));
        assert_eq!(probe.sample(&link), Outcome::DENIED);
    }
}

fn a_symlink_that_may_not_be_followed_is_not() {
    let (guard, scratch) = (Shared::guard(), Scratch::new());
    let (place, link) = (scratch.make_dir("place"), scratch.link("place/link", ZERO));
    let script = format!(
        "head -c 1 {link} | wc -c; mount -o remount,bind,nosymfollow {place}; head -c 1 {link} | wc -c"
    );
    for probe in [Probe::unguarded(), guard.probe_in(Role::Enforced)] {
        probe.must(Request::Bind {
            from: place.clone(),
            on: place.clone(),
        });
        assert_eq!(probe.finish_as(&host::shell(&script)).stdout, "1\n0\n");
    }
}

fn the_restrictions_of_openat2_hold() {
    let (guard, scratch) = (Shared::guard(), Scratch::new());
    scratch.link("link", ZERO);
    for (probe, allowed) in [
        (Probe::unguarded(), Outcome::STREAMED),
        (guard.probe_in(Role::Enforced), Outcome::capped(MIB)),
    ] {
        let dir = probe.open(&scratch.path(""));
        let open =
            |restrictions| probe.ask(Request::OpenRestricted(dir, "link".into(), restrictions));
        assert_eq!(open(libc::RESOLVE_BENEATH).errno, Some(libc::EXDEV));
        assert_eq!(open(libc::RESOLVE_NO_SYMLINKS).errno, Some(libc::ELOOP));
        assert_eq!(open(libc::RESOLVE_IN_ROOT).errno, Some(libc::ENOENT));
        assert_eq!(
            probe.read(
                open(libc::RESOLVE_NO_MAGICLINKS).amount as i32,
                Plan::STREAM
            ),
            allowed
        );
    }
}

fn what_openat2_refuses_is_refused() {
    let program = format!(
        r"
import ctypes, struct
libc = ctypes.CDLL(None, use_errno=True)
for how in [(1 << 40, 0, 0), (1 << 30, 0, 0), (0, 0o644, 0), (0, 0, 1 << 40), (0, 0), (0, 0, 0, 1), (0, 0, 0, 0)]:
    packed = struct.pack(f'{{len(how)}}Q', *how)
    print(libc.syscall({}, -100, b'/dev/zero', packed + bytes(8), len(packed)) < 0 and ctypes.get_errno(), end=' ')
",
        libc::SYS_openat2
    );
    let mut exec = Shared::guard().exec_in(Role::Enforced, &[]);
    let finished = exec
        .arg(host::program("python3"))
        .args(["-c", &program])
        .finish();
    assert_eq!(finished.succeeds().stdout, "22 22 22 22 22 7 False ");
}

fn a_landlock_domain_holds_and_spares_its_neighbours() {
    let guard = Shared::guard();
    let neighbour = guard.probe_in(Role::Enforced);
    let mut confined = neighbour.child();
    if confined
        .ask(Request::Confine(Confinement::Landlock(vec![
            "/proc".into(),
        ])))
        .errno
        .is_some()
    {
        skip("this kernel has no Landlock");
    }
    assert_eq!(confined.sample(ZERO), Outcome::DENIED);
    confined.continue_in(Descendant::Daemon);
    confined.must(Request::Confine(Confinement::ResetLockLimit));
    assert_eq!(
        confined.sample(ZERO),
        Outcome::DENIED,
        "an orphan is still in the domain"
    );

    assert_eq!(confined.sample(policy::DENIED), Outcome::DENIED);
    assert_capped_late(confined.read_file(PAGEMAP, LONG));
    guard.await_event(json!({"task": neighbour.task, "action": "unseen", "reason": "confined"}));
    assert_eq!(neighbour.child().stream(ZERO), Outcome::capped(MIB));
}

fn a_device_cgroup_holds() {
    let setup = Setup::new();
    let probe = Probe::unguarded();
    probe.mount("tmpfs", "/sys/fs/cgroup");
    let prepare =
        "cd /sys/fs/cgroup; mkdir devices; mount -t cgroup -o devices cgroup devices || exit 99
        mkdir devices/picky; echo 'c 1:5 r' >devices/picky/devices.deny; exec \"$@\"";
    let enter = "echo $$ >devices/picky/cgroup.procs; head -c 1 /dev/zero; head -c 2097152 /dev/urandom | wc -c";
    let mut shell = host::shell(prepare);
    shell
        .arg("sh")
        .args(setup.exec_alone(&[]).words())
        .args(["sh", "-c", enter]);
    let finished = probe.finish_as(&shell);
    if finished.status.code() == Some(99) {
        skip("this kernel has no v1 device controller");
    }
    assert_eq!(
        finished.says("Operation not permitted").stdout.trim(),
        MIB.to_string()
    );
}

fn yama_holds() {
    const SCOPE: &str = "/proc/sys/kernel/yama/ptrace_scope";
    let before = fs::read(SCOPE).unwrap_or_else(|_| skip("this kernel has no Yama"));
    let setup = Setup::new();
    setup.set_rules(json!([
        policy::cap("mem", "/proc/*/mem", "maxBytes", "1MiB"),
        policy::cap("zero", ZERO, "maxBytes", "1MiB")
    ]));
    let mut parent = Probe::as_user(NOBODY);
    fs::write(SCOPE, "1").unwrap();
    parent.continue_under(setup.exec(&["--policy", &setup.policy_file()]));
    let (mut child, parents) = (parent.child(), format!("/proc/{}/mem", parent.pid));
    let upwards = child.try_open(&parents);
    let downwards = parent.try_open(&format!("/proc/{}/mem", child.pid));
    child.continue_in(Descendant::Daemon);
    let streamed = child.stream(ZERO);
    fs::write(SCOPE, before).unwrap();
    assert_eq!(
        (upwards, downwards.errno, streamed),
        (Outcome::DENIED, None, Outcome::capped(MIB))
    );
}
