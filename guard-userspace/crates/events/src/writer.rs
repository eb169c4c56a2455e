//! Writes events on a thread of their own, so that a stalled reader or a full
//! disk delays nothing else. What cannot be written is counted, and reported
//! as `lost` when writing works again.

use std::{
    io::{self, ErrorKind, Write},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use guard_error::{Failure, OngoingFailure};

use crate::{model::Event, render::Render};

const QUEUE_LENGTH: usize = 1024;
/// How long a stalled reader may hold up the end of the process.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How often an output that has failed is tried again, when no event comes.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub struct EventWriter {
    queue: SyncSender<Arc<Event>>,
    losses: Arc<Losses>,
    /// Disconnects when the thread ends.
    ended: Receiver<()>,
}

/// The refusals that did not reach the output, and why the last write failed.
#[derive(Default)]
struct Losses {
    total: AtomicU64,
    /// Those that no `lost` line has counted yet.
    unreported: AtomicU64,
    problem: Mutex<OngoingFailure>,
}

impl Losses {
    fn add(&self, event: &Event) {
        let count = event.count.unwrap_or(0);
        self.total.fetch_add(count, Relaxed);
        self.unreported.fetch_add(count, Relaxed);
    }
}

impl EventWriter {
    /// `name` is what the log calls the output if it fails.
    pub fn open(
        name: &str,
        writer: impl Write + Send + 'static,
        render: Render,
    ) -> io::Result<Self> {
        Self::start(name, writer, render, OngoingFailure::default())
    }

    /// Like [`open`](Self::open), but a failure is not logged, and shows only in `problem`.
    pub fn open_quietly(
        name: &str,
        writer: impl Write + Send + 'static,
        render: Render,
    ) -> io::Result<Self> {
        Self::start(name, writer, render, OngoingFailure::quiet())
    }

    fn start(
        name: &str,
        writer: impl Write + Send + 'static,
        render: Render,
        problem: OngoingFailure,
    ) -> io::Result<Self> {
        let (queue, events) = mpsc::sync_channel(QUEUE_LENGTH);
        let (ending, ended) = mpsc::sync_channel(0);
        let losses = Arc::new(Losses {
            problem: problem.into(),
            ..Losses::default()
        });
        let worker = WriterThread {
            name: name.to_owned(),
            writer,
            render,
            losses: Arc::clone(&losses),
            may_recover: false,
        };
        thread::Builder::new()
            .name("events".into())
            .spawn(move || {
                let _ending: SyncSender<()> = ending;
                worker.run(&events);
            })?;
        Ok(Self {
            queue,
            losses,
            ended,
        })
    }

    pub fn send(&self, event: &Arc<Event>) {
        if self.queue.try_send(Arc::clone(event)).is_err() {
            self.losses.add(event);
        }
    }

    /// How many refusals did not fit in the queue, or could not be written.
    pub fn lost(&self) -> u64 {
        self.losses.total.load(Relaxed)
    }

    /// Why the last line could not be written.
    pub fn problem(&self) -> Option<Failure> {
        self.losses.problem.lock().ok()?.get().cloned()
    }

    /// Waits for what is queued to be written, and stays open.
    pub fn drain(&self) {
        // The thread drops an event with a count of 0 unwritten, which shows that it has got there.
        let marker = Arc::new(Event::lost(0));
        let deadline = Instant::now() + CLOSE_TIMEOUT;
        self.send(&marker);
        while Arc::strong_count(&marker) > 1 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Waits for what is queued to be written.
    pub fn close(self) {
        drop(self.queue);
        let _ = self.ended.recv_timeout(CLOSE_TIMEOUT);
    }
}

struct WriterThread<W> {
    name: String,
    writer: W,
    render: Render,
    losses: Arc<Losses>,
    /// The last write failed, but not on a broken pipe, so a retry may work.
    may_recover: bool,
}

impl<W: Write> WriterThread<W> {
    fn run(mut self, events: &Receiver<Arc<Event>>) {
        loop {
            let retry = self.may_recover.then_some(RETRY_INTERVAL);
            let next = events.recv_timeout(retry.unwrap_or(Duration::MAX));
            if let Ok(event) = &next
                && event.count != Some(0)
                && !self.write(event)
            {
                self.losses.add(event);
                continue;
            }
            match self.losses.unreported.swap(0, Relaxed) {
                0 => {}
                count if self.write(&Event::lost(count)) => {}
                count => _ = self.losses.unreported.fetch_add(count, Relaxed),
            }
            if matches!(next, Err(RecvTimeoutError::Disconnected)) {
                return;
            }
        }
    }

    fn write(&mut self, event: &Event) -> bool {
        let line = (self.render)(event);
        let error = (self.writer.write_all(line.as_bytes()))
            .and_then(|()| self.writer.flush())
            .err();
        self.may_recover =
            (error.as_ref()).is_some_and(|error| error.kind() != ErrorKind::BrokenPipe);
        let failure = error.as_ref().map(|error| {
            let cure = match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "make room for them",
                ErrorKind::NotFound => "put its directory back",
                _ => "fix that",
            };
            Failure::new(
                "events.cannot-write",
                format_args!("cannot write events to {}: {error}", self.name),
                format_args!("{cure}; they are counted as lost meanwhile"),
            )
        });
        let problem = self.losses.problem.lock();
        problem.unwrap_or_else(PoisonError::into_inner).set(failure);
        error.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render;

    #[test]
    fn what_a_stalled_reader_missed_is_counted() {
        let (stalled, pipe) = io::pipe().unwrap();
        let writer = EventWriter::open("log", pipe, render::json).unwrap();
        let event = Arc::new(Event {
            count: Some(2),
            ..Event::default()
        });
        (0..5000).for_each(|_| writer.send(&event));
        let dropped = writer.lost();
        drop(writer);
        let log = io::read_to_string(stalled).unwrap();
        let counts = log
            .lines()
            .map(|line| serde_json::from_str::<Event>(line).unwrap().count.unwrap());
        assert_eq!(counts.sum::<u64>(), 10_000);
        let written = log.lines().filter(|line| !line.contains("lost")).count() as u64;
        assert!(dropped != 0 && dropped == 10_000 - 2 * written, "{dropped}");
    }

    #[test]
    fn what_a_full_disk_missed_is_counted_once_and_has_a_cause() {
        let full = std::fs::File::create("/dev/full").unwrap();
        let writer = EventWriter::open("the log", full, render::json).unwrap();
        for _ in 0..3 {
            writer.send(&Arc::new(Event::lost(2)));
            writer.drain();
        }
        assert_eq!(writer.lost(), 6);
        let cause = writer.problem().unwrap().cause;
        assert!(cause.contains("the log: No space left"), "{cause}");
    }
}
