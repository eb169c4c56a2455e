//! What wakes the watcher while the whole run sleeps: a member's CPU timer, or the start of a program.
//!
//! A shell can start a command in less time than a CPU timer notices. But every start reads
//! the dynamic loader, or a file in `/usr/bin`, and dnotify tells of that for free.

use std::{
    fs::{self, File},
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    time::{Duration, Instant},
};

use nix::sys::{
    signal::{SIGALRM, SIGIO, SigSet},
    signalfd::{SfdFlags, SignalFd},
};

const DN_ACCESS: i32 = 1;
/// The loaders of glibc and musl, and a program that every host has.
const READ_AT_EVERY_START: [&str; 5] = [
    "/lib64/ld-linux-x86-64.so.2",
    "/lib/ld-linux-aarch64.so.1",
    "/lib/ld-musl-x86_64.so.1",
    "/lib/ld-musl-aarch64.so.1",
    "/usr/bin/env",
];
/// Strangers start programs too. Each such false alarm uses up this much of an allowance,
/// so that a busy host costs the watcher no more than about half a per cent of a core.
const FALSE_ALARM: Duration = Duration::from_millis(25);
const ALLOWANCE: Duration = Duration::from_secs(5);

pub struct Alarms {
    signals: SignalFd,
    folders: Vec<File>,
    is_listening: bool,
    /// When the whole allowance will be back.
    restored_at: Instant,
}

impl Alarms {
    pub fn new() -> io::Result<Self> {
        let signals = SigSet::from_iter([SIGALRM, SIGIO]);
        let folder_of = |path| File::open(fs::canonicalize(path).ok()?.parent()?).ok();
        Ok(Self {
            signals: SignalFd::with_flags(
                &signals,
                SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
            )?,
            folders: READ_AT_EVERY_START
                .into_iter()
                .filter_map(folder_of)
                .collect(),
            is_listening: false,
            restored_at: Instant::now(),
        })
    }

    /// Asks to be told, once, of the next start of a program.
    pub fn listen_for_starts(&mut self, now: Instant) {
        if self.is_listening || self.restored_at > now + ALLOWANCE {
            return;
        }
        self.is_listening = true;
        for folder in &self.folders {
            // SAFETY: this command takes a plain number.
            unsafe { libc::fcntl(folder.as_raw_fd(), libc::F_NOTIFY, DN_ACCESS) };
        }
    }

    /// Notes that a member has started, so the last alarm was a true one.
    pub fn vindicate(&mut self, now: Instant) {
        self.restored_at = now;
    }

    /// The processes whose timers have fired.
    pub fn collect(&mut self, now: Instant) -> Vec<u32> {
        let mut woken = Vec::new();
        while let Ok(Some(signal)) = self.signals.read_signal() {
            if signal.ssi_code == libc::SI_TIMER {
                woken.push(signal.ssi_int.cast_unsigned());
            } else if std::mem::take(&mut self.is_listening) {
                self.restored_at = self.restored_at.max(now) + FALSE_ALARM;
            }
        }
        woken
    }
}

impl AsFd for Alarms {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}
