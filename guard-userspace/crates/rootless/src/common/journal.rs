//! Holds a run's events between the threads that answer calls and the one that
//! writes, so that no call ever waits for an output.

use std::{
    collections::{BTreeMap, BTreeSet},
    io, mem,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Mutex,
    time::{Duration, Instant},
};

use guard_events::{
    Coalescer, RunEvent, Sink,
    model::{Event, Gap},
};
use guard_linux::thread::Thread;
use rustix::event::{EventfdFlags, eventfd};

use super::lock;

const MAX_READY: usize = 1024;
/// How often folds are collected while there are any. Idle, nothing wakes.
const TICK: Duration = Duration::from_millis(200);

pub struct Journal {
    entries: Mutex<Entries>,
    bell: OwnedFd,
}

#[derive(Default)]
struct Entries {
    coalescer: Coalescer,
    ready: Vec<RunEvent>,
    lost: u64,
    /// How many calls of each kind have gone unwatched since its last line.
    gaps: BTreeMap<Gap, u64>,
    told: BTreeSet<(Option<Gap>, Option<String>)>,
}

impl Journal {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            entries: Mutex::default(),
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
    }

    pub fn record(&self, event: RunEvent) {
        if event.quiet {
            return;
        }
        let mut entries = lock(&self.entries);
        if let Some(line) = entries.coalescer.offer(event, Instant::now()) {
            self.make_ready(&mut entries, line);
        }
    }

    /// For what a runtime tries each time that it starts: only the first of a program gets a line.
    pub fn record_once(&self, line: RunEvent) {
        let mut entries = lock(&self.entries);
        let key = (line.event.reason, line.event.exe.clone());
        if entries.told.len() < MAX_READY && entries.told.insert(key) {
            self.make_ready(&mut entries, line);
        }
    }

    /// The first gap of each kind gets a line at once, and the rest are summed up at the end.
    pub fn record_gap(&self, gap: Gap, caller: Thread, path: Option<&str>) {
        let mut entries = lock(&self.entries);
        if let Some(calls) = entries.gaps.get_mut(&gap) {
            *calls += 1;
            return;
        }
        entries.gaps.insert(gap, 0);
        let event = Event {
            path: path.map(Into::into),
            pid: caller.process().ok(),
            comm: caller.comm(),
            ..Event::unseen(gap, 1)
        };
        entries.ready.push(event.into());
        self.ring();
    }

    fn make_ready(&self, entries: &mut Entries, line: RunEvent) {
        if entries.ready.len() < MAX_READY {
            entries.ready.push(line);
            self.ring();
        } else {
            entries.lost += line.event.count.unwrap_or(0);
        }
    }

    fn ring(&self) {
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }

    pub fn deadline(&self) -> Option<Instant> {
        (!lock(&self.entries).coalescer.is_empty()).then(|| Instant::now() + TICK)
    }

    /// Publishes what is ready.
    pub fn pump(&self, sink: &mut dyn Sink) {
        self.publish(sink, |entries| entries.coalescer.due(Instant::now()));
    }

    /// Publishes everything.
    pub fn flush(&self, sink: &mut dyn Sink) {
        self.publish(sink, |entries| {
            let gaps = entries.gaps.iter_mut().filter(|(_, calls)| **calls != 0);
            let sums = gaps.map(|(&gap, calls)| Event::unseen(gap, mem::take(calls)).into());
            entries
                .coalescer
                .flush(None)
                .into_iter()
                .chain(sums)
                .collect()
        });
    }

    fn publish(&self, sink: &mut dyn Sink, more: impl FnOnce(&mut Entries) -> Vec<RunEvent>) {
        let mut entries = lock(&self.entries);
        let mut lines = mem::take(&mut entries.ready);
        if !lines.is_empty() {
            let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        }
        lines.extend(more(&mut entries));
        if entries.lost != 0 {
            lines.push(Event::lost(mem::take(&mut entries.lost)).into());
        }
        drop(entries);
        for mut line in lines {
            sink.enrich(&mut line);
            sink.publish(line);
        }
    }
}

/// Readable when a line is ready.
impl AsFd for Journal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
