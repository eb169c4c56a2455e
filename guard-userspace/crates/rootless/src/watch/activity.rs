//! The two counters that show, for microseconds, whether a process has done anything.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    time::{Duration, Instant},
};

use guard_linux::{
    cpu_clock,
    cpu_clock::Timer,
    thread::{Fields, Thread},
};

/// Longer than any scheduler tick, at which a running process's clock moves.
const FALLS_ASLEEP: Duration = Duration::from_millis(12);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counters {
    pub cpu: Duration,
    /// What its calls of `read` and `sendfile` have returned, and how many there were.
    /// Those of its children are added when it reaps them.
    pub bytes: u64,
    pub calls: u64,
}

pub struct Activity {
    pid: u32,
    pub counters: Counters,
    state: State,
}

enum State {
    /// With `/proc/PID/io`, unless we may not look.
    Awake { io: Option<File>, changed: Instant },
    /// With the timer that will wake it, if one could be had.
    Asleep(Option<Timer>),
}

impl Activity {
    pub fn new(pid: u32, now: Instant) -> Self {
        Self {
            pid,
            counters: Counters::default(),
            state: State::awake(Thread(pid), now),
        }
    }

    pub fn is_awake(&self) -> bool {
        matches!(self.state, State::Awake { .. })
    }

    pub fn has_timer(&self) -> bool {
        matches!(self.state, State::Asleep(Some(_)))
    }

    /// Whether it has run since the last sample, or has ended.
    pub fn has_stirred(&self) -> bool {
        cpu_clock::of_process(self.pid) != Some(self.counters.cpu)
    }

    /// `view` is one of its threads that has not ended.
    pub fn wake(&mut self, view: Thread, now: Instant) {
        self.state = State::awake(view, now);
    }

    pub fn is_drowsy(&self, now: Instant) -> bool {
        matches!(self.state, State::Awake { changed, .. } if now >= changed + FALLS_ASLEEP)
    }

    pub fn sleep(&mut self, with_timer: bool) {
        self.state = State::Asleep(with_timer.then(|| Timer::on(self.pid).ok()).flatten());
    }

    /// Brings the counters up to date, and says whether they are whole. `None` once it is gone.
    pub fn sample(&mut self, now: Instant) -> Option<bool> {
        let State::Awake { io, changed } = &mut self.state else {
            return Some(false);
        };
        let (cpu, read) = (
            cpu_clock::of_process(self.pid)?,
            io.as_ref().and_then(reads),
        );
        let (bytes, calls) = read.unwrap_or((self.counters.bytes, self.counters.calls));
        let counters = Counters { cpu, bytes, calls };
        if std::mem::replace(&mut self.counters, counters) != counters {
            *changed = now;
        }
        Some(read.is_some())
    }
}

impl State {
    fn awake(view: Thread, now: Instant) -> Self {
        Self::Awake {
            io: File::open(view.folder().join("io")).ok(),
            changed: now,
        }
    }
}

fn reads(io: &File) -> Option<(u64, u64)> {
    let mut text = vec![0; 256];
    let len = io.read_at(&mut text, 0).ok()?;
    text.truncate(len);
    let io = Fields(text);
    Some((io.bytes_read().ok()?, io.first("syscr").ok()?))
}
