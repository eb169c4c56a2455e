//! A mark that says which `readguard attach` watches a process, and that its children inherit.
//!
//! It is an enormous value of the soft limit on file locks, which has had no effect since Linux 2.4.

use std::{io, ptr};

use procfs::process::Stat;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::tree;

const PRESENT: u64 = 1 << 61;
const PID_BITS: u32 = 22;

/// The watcher's id and start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(u64);

impl Mark {
    pub fn of_watcher(watcher: &Stat) -> Self {
        Self(
            PRESENT
                | (watcher.starttime << PID_BITS) & (PRESENT - 1)
                | u64::from(watcher.pid.cast_unsigned()),
        )
    }

    pub fn on(pid: i32) -> Option<Self> {
        let soft = lock_limit(pid).ok()?.rlim_cur;
        (soft / PRESENT == 1).then_some(Self(soft))
    }

    /// `None` once it has ended.
    pub fn watcher(self) -> Option<Stat> {
        let pid = self.0 & ((1 << PID_BITS) - 1);
        tree::living(pid as i32).filter(|it| Self::of_watcher(it) == self)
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

/// A process's limit on file locks; 0 is the caller. rustix can only get one by setting it.
pub fn lock_limit(pid: i32) -> io::Result<libc::rlimit> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: no new limit is given, and the kernel writes one `rlimit`.
    match unsafe { libc::prlimit(pid, libc::RLIMIT_LOCKS, ptr::null(), &raw mut limit) } {
        0 => Ok(limit),
        _ => Err(io::Error::last_os_error()),
    }
}
