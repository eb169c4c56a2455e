//! Ways in which a probe gives up some of what it can do.

use std::{fs::File, io, os::fd::AsRawFd};

use rustix::{
    process::{DumpableBehavior, Resource, Rlimit, set_dumpable_behavior, setrlimit},
    thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs},
};

use super::{Confinement, environment::checked};

pub fn confine(how: Confinement) -> io::Result<()> {
    let limit = |resource, to| {
        Ok(setrlimit(
            resource,
            Rlimit {
                current: to,
                maximum: to,
            },
        )?)
    };
    let none = CapabilitySet::empty();
    match how {
        Confinement::DisableCall(number) => fail_call(libc::BPF_JEQ, number, 0),
        Confinement::DisableCallsFrom(number) => fail_call(libc::BPF_JGE, number, 0),
        Confinement::Listener => {
            let listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
            fail_call(libc::BPF_JEQ, libc::SYS_reboot, listener)
        }
        Confinement::Landlock(dirs) => landlock(&dirs),
        Confinement::DropCapabilities => Ok(set_capabilities(
            None,
            CapabilitySets {
                effective: none,
                permitted: none,
                inheritable: none,
            },
        )?),
        Confinement::NotDumpable => Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?),
        Confinement::LimitFiles(most) => limit(Resource::Nofile, Some(most)),
        Confinement::ResetLockLimit => limit(Resource::Locks, None),
    }
}

fn fail_call(comparison: u32, number: i64, flags: libc::c_ulong) -> io::Result<()> {
    use libc::{BPF_ABS, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, skip_if_false| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_false,
        k,
    };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | comparison, number as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    set_no_new_privs(true)?;
    // SAFETY: the kernel copies the filter before the call returns.
    let listener = checked(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const filter,
        )
    })?;
    // SAFETY: it only keeps a descriptor open across `exec`. Without a listener, that is stdin.
    checked(unsafe { libc::fcntl(listener as i32, libc::F_SETFD, 0) }).map(drop)
}

fn landlock(dirs: &[String]) -> io::Result<()> {
    const READ_FILE: u64 = 1 << 2;
    const PATH_BENEATH: u64 = 1;
    set_no_new_privs(true)?;
    // SAFETY: the kernel reads one word, then for each rule a word and a descriptor.
    unsafe {
        let ruleset = checked(libc::syscall(
            libc::SYS_landlock_create_ruleset,
            &READ_FILE,
            8_u64,
            0_u64,
        ))?;
        for dir in dirs {
            let dir = File::open(dir)?;
            let rule = [READ_FILE, dir.as_raw_fd() as u64];
            checked(libc::syscall(
                libc::SYS_landlock_add_rule,
                ruleset,
                PATH_BENEATH,
                rule.as_ptr(),
                0_u64,
            ))?;
        }
        checked(libc::syscall(
            libc::SYS_landlock_restrict_self,
            ruleset,
            0_u64,
        ))
        .map(drop)
    }
}
