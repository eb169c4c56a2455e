//! Queues a run's events for the thread that writes them, so that no system call waits for output.

use std::{
    collections::{BTreeMap, BTreeSet},
    io, mem,
    os::fd::OwnedFd,
    sync::Mutex,
    time::{Duration, Instant},
};

use guard_events::{
    Coalescer, RunEvent, Sink,
    model::{Event, UnseenReason},
};
use guard_linux::thread::Thread;
use rustix::event::{EventfdFlags, eventfd};

use super::lock;

const MAX_READY: usize = 1024;
/// How often folded events are checked for being due. With none, there are no wake-ups.
const TICK: Duration = Duration::from_millis(200);

pub struct EventQueue {
    queued: Mutex<QueuedEvents>,
    /// Readable when an event is ready.
    pub eventfd: OwnedFd,
}

#[derive(Default)]
struct QueuedEvents {
    coalescer: Coalescer,
    ready: Vec<RunEvent>,
    lost: u64,
    /// For each reason, how many calls have gone unseen since its last event.
    unseen: BTreeMap<UnseenReason, u64>,
    /// The reasons and executables that `push_once` has seen.
    reported: BTreeSet<(Option<UnseenReason>, Option<String>)>,
}

impl EventQueue {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            queued: Mutex::default(),
            eventfd: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
    }

    pub fn push(&self, event: RunEvent) {
        if event.quiet {
            return;
        }
        let mut queued = lock(&self.queued);
        if let Some(event) = queued.coalescer.offer(event, Instant::now()) {
            self.make_ready(&mut queued, event);
        }
    }

    /// Keeps only the first event of each executable. Runtimes try some calls at every start.
    pub fn push_once(&self, event: RunEvent) {
        let mut queued = lock(&self.queued);
        let key = (event.event.reason, event.event.exe.clone());
        if queued.reported.len() < MAX_READY && queued.reported.insert(key) {
            self.make_ready(&mut queued, event);
        }
    }

    /// The first unseen call for each reason is reported at once. `flush` sums up the rest.
    pub fn push_unseen(&self, reason: UnseenReason, caller: Thread, path: Option<&str>) {
        let mut queued = lock(&self.queued);
        if let Some(calls) = queued.unseen.get_mut(&reason) {
            *calls += 1;
            return;
        }
        queued.unseen.insert(reason, 0);
        let event = Event {
            path: path.map(Into::into),
            pid: caller.tgid().ok(),
            comm: caller.comm(),
            ..Event::unseen(reason, 1)
        };
        queued.ready.push(event.into());
        self.notify();
    }

    fn make_ready(&self, queued: &mut QueuedEvents, event: RunEvent) {
        if queued.ready.len() < MAX_READY {
            queued.ready.push(event);
            self.notify();
        } else {
            queued.lost += event.event.count.unwrap_or(0);
        }
    }

    fn notify(&self) {
        let _ = rustix::io::write(&self.eventfd, &1_u64.to_ne_bytes());
    }

    /// When [`pump`](Self::pump) is next due.
    pub fn deadline(&self) -> Option<Instant> {
        (!lock(&self.queued).coalescer.is_empty()).then(|| Instant::now() + TICK)
    }

    /// Publishes the events that are ready.
    pub fn pump(&self, sink: &mut dyn Sink) {
        self.publish(sink, |queued| queued.coalescer.due(Instant::now()));
    }

    /// Publishes everything, including folded events that are not yet due.
    pub fn flush(&self, sink: &mut dyn Sink) {
        self.publish(sink, |queued| {
            let mut events = queued.coalescer.flush(None);
            for (&reason, calls) in queued.unseen.iter_mut().filter(|it| *it.1 != 0) {
                events.push(Event::unseen(reason, mem::take(calls)).into());
            }
            events
        });
    }

    fn publish(&self, sink: &mut dyn Sink, more: impl FnOnce(&mut QueuedEvents) -> Vec<RunEvent>) {
        let mut queued = lock(&self.queued);
        let mut events = mem::take(&mut queued.ready);
        if !events.is_empty() {
            let _ = rustix::io::read(&self.eventfd, &mut [0; 8]);
        }
        events.extend(more(&mut queued));
        if queued.lost != 0 {
            events.push(Event::lost(mem::take(&mut queued.lost)).into());
        }
        drop(queued);
        for mut event in events {
            sink.enrich(&mut event);
            sink.publish(event);
        }
    }
}
