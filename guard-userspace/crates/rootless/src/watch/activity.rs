//! Samples a process's CPU clock and `/proc/PID/io`, which show in microseconds whether it is busy.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    time::{Duration, Instant},
};

use guard_linux::{cpu_clock, cpu_clock::CpuTimer, proc_fields::ProcFields, thread::Thread};

/// Longer than any scheduler tick, which is when a running process's CPU clock advances.
const IDLE_AFTER: Duration = Duration::from_millis(12);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ActivityCounters {
    pub cpu: Duration,
    /// `rchar` and `syscr`: the bytes that calls such as `read` and `sendfile` have returned, and
    /// the number of calls. The kernel adds a child's counts to these when the child is reaped.
    pub bytes: u64,
    pub calls: u64,
}

pub struct ProcessActivity {
    pid: u32,
    pub counters: ActivityCounters,
    /// When the counters last changed, or it was woken.
    changed: Instant,
    state: Sampling,
}

enum Sampling {
    /// With `/proc/PID/io`, unless we may not open it.
    Awake(Option<File>),
    /// With the CPU timer that will wake the watcher, if one could be made.
    Asleep(Option<CpuTimer>),
}

impl ProcessActivity {
    pub fn new(pid: u32, now: Instant) -> Self {
        Self {
            pid,
            counters: ActivityCounters::default(),
            changed: now,
            state: Sampling::awake(Thread(pid)),
        }
    }

    pub fn is_awake(&self) -> bool {
        matches!(self.state, Sampling::Awake(_))
    }

    pub fn has_timer(&self) -> bool {
        matches!(self.state, Sampling::Asleep(Some(_)))
    }

    /// Whether the process has run or exited since the last sample.
    pub fn has_run(&self) -> bool {
        cpu_clock::of_process(self.pid) != Some(self.counters.cpu)
    }

    /// `thread` is any of its threads that has not exited.
    pub fn wake(&mut self, thread: Thread, now: Instant) {
        (self.state, self.changed) = (Sampling::awake(thread), now);
    }

    pub fn is_idle(&self, now: Instant) -> bool {
        self.is_awake() && now >= self.changed + IDLE_AFTER
    }

    pub fn asleep_since(&self) -> Option<Instant> {
        (!self.is_awake()).then_some(self.changed)
    }

    pub fn sleep(&mut self, with_timer: bool) {
        self.state = Sampling::Asleep(with_timer.then(|| CpuTimer::on(self.pid).ok()).flatten());
    }

    /// Updates the counters.
    /// Returns whether `/proc/PID/io` could be read, or `None` once it has exited.
    pub fn sample(&mut self, now: Instant) -> Option<bool> {
        let Sampling::Awake(io) = &self.state else {
            return Some(false);
        };
        let cpu = cpu_clock::of_process(self.pid)?;
        let read = io.as_ref().and_then(read_counts);
        let (bytes, calls) = read.unwrap_or((self.counters.bytes, self.counters.calls));
        let counters = ActivityCounters { cpu, bytes, calls };
        if std::mem::replace(&mut self.counters, counters) != counters {
            self.changed = now;
        }
        Some(read.is_some())
    }
}

impl Sampling {
    fn awake(thread: Thread) -> Self {
        Self::Awake(File::open(thread.proc_dir().join("io")).ok())
    }
}

fn read_counts(io: &File) -> Option<(u64, u64)> {
    let mut text = vec![0; 256];
    let len = io.read_at(&mut text, 0).ok()?;
    text.truncate(len);
    let io = ProcFields(text);
    Some((io.bytes_read().ok()?, io.first("syscr").ok()?))
}
