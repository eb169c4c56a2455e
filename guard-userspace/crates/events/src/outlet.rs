//! Writes events on a thread of their own, so that a stalled reader or a full
//! disk delays nothing else. What cannot be written is counted, and reported
//! as `lost` when writing works again.

use std::{
    io::{self, Write},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use guard_error::{Failure, Problem};

use crate::{model::Event, render::Render};

const QUEUE: usize = 1024;
/// How long a stalled reader may hold up the end of the process.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How often an output that has failed is tried again, when no event comes.
const RETRY: Duration = Duration::from_secs(2);

pub struct Outlet {
    queue: SyncSender<Arc<Event>>,
    losses: Arc<Losses>,
    /// Disconnects when the thread ends.
    ended: Receiver<()>,
}

/// The findings that did not reach the output, and why the last could not.
#[derive(Default)]
struct Losses {
    total: AtomicU64,
    /// Those that no `lost` line has stood for yet.
    untold: AtomicU64,
    problem: Mutex<Problem>,
}

impl Losses {
    fn add(&self, event: &Event) {
        let count = event.count.unwrap_or(0);
        self.total.fetch_add(count, Relaxed);
        self.untold.fetch_add(count, Relaxed);
    }
}

impl Outlet {
    /// `name` is what the log calls the output if it fails.
    pub fn open(
        name: &str,
        writer: impl Write + Send + 'static,
        render: Render,
    ) -> io::Result<Self> {
        let (queue, events) = mpsc::sync_channel(QUEUE);
        let (ending, ended) = mpsc::sync_channel(0);
        let losses = Arc::new(Losses::default());
        let scribe = Scribe {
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
                scribe.write_all(&events);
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

    /// How many findings it has had no room for, or has failed to write.
    pub fn lost(&self) -> u64 {
        self.losses.total.load(Relaxed)
    }

    /// Why the last line could not be written.
    pub fn problem(&self) -> Option<Failure> {
        self.losses.problem.lock().ok()?.get().cloned()
    }

    /// Waits for what is queued to be written, and stays open.
    pub fn drain(&self) {
        // A line that counts nothing is never written.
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

/// The thread's end.
struct Scribe<W> {
    name: String,
    writer: W,
    render: Render,
    losses: Arc<Losses>,
    /// The last write failed, and not because its reader has gone for good.
    may_recover: bool,
}

impl<W: Write> Scribe<W> {
    fn write_all(mut self, events: &Receiver<Arc<Event>>) {
        loop {
            let next = events.recv_timeout(if self.may_recover {
                RETRY
            } else {
                Duration::MAX
            });
            if let Ok(event) = &next
                && event.count != Some(0)
                && !self.write(event)
            {
                self.losses.add(event);
                continue;
            }
            match self.losses.untold.swap(0, Relaxed) {
                0 => {}
                count if self.write(&Event::lost(count)) => {}
                count => _ = self.losses.untold.fetch_add(count, Relaxed),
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
            (error.as_ref()).is_some_and(|error| error.kind() != io::ErrorKind::BrokenPipe);
        let failure = error.as_ref().map(|error| {
            Failure::new(
                "events.cannot-write",
                format_args!("cannot write events to {}: {error}", self.name),
                match error.kind() {
                    io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                        "make room for them; they are counted as lost meanwhile"
                    }
                    io::ErrorKind::NotFound => {
                        "put its directory back; they are counted as lost meanwhile"
                    }
                    _ => "fix that; they are counted as lost meanwhile",
                },
            )
        });
        (self
            .losses
            .problem
            .lock()
            .unwrap_or_else(PoisonError::into_inner))
        .set(failure);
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
        let outlet = Outlet::open("log", pipe, render::json).unwrap();
        let event = Arc::new(Event {
            count: Some(2),
            ..Event::default()
        });
        (0..5000).for_each(|_| outlet.send(&event));
        let dropped = outlet.lost();
        drop(outlet);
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
        let outlet = Outlet::open("the log", full, render::json).unwrap();
        for _ in 0..3 {
            outlet.send(&Arc::new(Event::lost(2)));
            outlet.drain();
        }
        assert_eq!(outlet.lost(), 6);
        let cause = outlet.problem().unwrap().cause;
        assert!(cause.contains("the log: No space left"), "{cause}");
    }
}
