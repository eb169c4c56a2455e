//! Wakes the watcher while the whole run sleeps: on a process's CPU timer, or on any `exec`.
//!
//! A shell can start a command in less time than a CPU timer notices. But every `exec` reads the
//! dynamic loader, or a file in `/usr/bin`, and dnotify on their directories reports that for free.

use std::{
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    time::{Duration, Instant},
};

use nix::sys::{
    signal::{SIGALRM, SIGIO, SigSet},
    signalfd::{SfdFlags, SignalFd},
};

const DN_ACCESS: i32 = 1;
/// The loaders of glibc and musl, and a program that every host has.
const READ_AT_EXEC: [&str; 5] = [
    "/lib64/ld-linux-x86-64.so.2",
    "/lib/ld-linux-aarch64.so.1",
    "/lib/ld-musl-x86_64.so.1",
    "/lib/ld-musl-aarch64.so.1",
    "/usr/bin/env",
];
/// Processes outside the run call `exec` too. Each such wake-up takes this much from a budget that
/// refills in real time, so that a busy host costs the watcher at most about 0.5% of a core.
const FALSE_WAKEUP_COST: Duration = Duration::from_millis(25);
const BUDGET: Duration = Duration::from_secs(5);

pub struct Wakeups {
    pub signals: SignalFd,
    dirs: Vec<File>,
    is_armed: bool,
    budget_full_at: Instant,
}

impl Wakeups {
    pub fn new() -> io::Result<Self> {
        let signals = SigSet::from_iter([SIGALRM, SIGIO]);
        let dir_of = |path| File::open(fs::canonicalize(path).ok()?.parent()?).ok();
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        Ok(Self {
            signals: SignalFd::with_flags(&signals, flags)?,
            dirs: READ_AT_EXEC.into_iter().filter_map(dir_of).collect(),
            is_armed: false,
            budget_full_at: Instant::now(),
        })
    }

    /// Asks for one `SIGIO` at the next `exec`, unless the budget is spent.
    pub fn arm_dnotify(&mut self, now: Instant) {
        if self.is_armed || self.budget_full_at > now + BUDGET {
            return;
        }
        self.is_armed = true;
        for dir in &self.dirs {
            // SAFETY: this command takes a plain number.
            unsafe { libc::fcntl(dir.as_raw_fd(), libc::F_NOTIFY, DN_ACCESS) };
        }
    }

    /// A process of the run has started, so the last wake-up was not a false one.
    pub fn reset_budget(&mut self, now: Instant) {
        self.budget_full_at = now;
    }

    /// Reads the pending signals, and returns the pids whose timers have fired.
    pub fn drain(&mut self, now: Instant) -> Vec<u32> {
        let mut woken = Vec::new();
        while let Ok(Some(signal)) = self.signals.read_signal() {
            if signal.ssi_code == libc::SI_TIMER {
                woken.push(signal.ssi_int.cast_unsigned());
            } else if std::mem::take(&mut self.is_armed) {
                self.budget_full_at = self.budget_full_at.max(now) + FALSE_WAKEUP_COST;
            }
        }
        woken
    }
}
