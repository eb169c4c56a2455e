//! Marks a process, and its future children, as watched by one `readguard attach`.
//!
//! The mark is a huge soft `RLIMIT_LOCKS`: children inherit it, and Linux has ignored it since 2.4.

use std::{io, ptr};

use nix::errno::Errno;
use procfs::process::Stat;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::tree;

const PRESENT: u64 = 1 << 61;
const PID_BITS: u32 = 22;

/// The watcher's pid and start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttachMark(u64);

impl AttachMark {
    pub fn of_watcher(watcher: &Stat) -> Self {
        let started = (watcher.starttime << PID_BITS) & (PRESENT - 1);
        Self(PRESENT | started | u64::from(watcher.pid.cast_unsigned()))
    }

    pub fn of_process(pid: i32) -> Option<Self> {
        let soft = lock_limit(pid).ok()?.rlim_cur;
        (soft / PRESENT == 1).then_some(Self(soft))
    }

    /// `None` once the watcher has exited.
    pub fn watcher(self) -> Option<Stat> {
        let pid = self.0 & ((1 << PID_BITS) - 1);
        tree::live_stat(pid as i32).filter(|it| Self::of_watcher(it) == self)
    }

    pub fn put_on(self, pid: i32) -> io::Result<()> {
        let limit = Rlimit {
            current: Some(self.0),
            maximum: Some(lock_limit(pid)?.rlim_max),
        };
        prlimit(Pid::from_raw(pid), Resource::Locks, limit)?;
        Ok(())
    }
}

/// The `RLIMIT_LOCKS` of a process; 0 is the caller. rustix's `prlimit` always sets a new limit.
pub fn lock_limit(pid: i32) -> io::Result<libc::rlimit> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: no new limit is given, and the kernel writes one `rlimit`.
    Errno::result(unsafe { libc::prlimit(pid, libc::RLIMIT_LOCKS, ptr::null(), &raw mut limit) })?;
    Ok(limit)
}
