//! The guard's own log and errors, on stderr.

use std::{
    io::{self, Write},
    sync::mpsc::{self, SyncSender},
    thread,
    time::Duration,
};

use guard_error::Failure;
use guard_policy::Diagnostics;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    filter::Targets,
    fmt::{self, MakeWriter},
    prelude::*,
};

const QUEUE: usize = 256;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Prints an error to stderr, and returns its summary.
pub fn report(error: &anyhow::Error) -> Failure {
    if let Some(diagnostics) = error.downcast_ref::<Diagnostics>() {
        diagnostics.print();
        return diagnostics.summary();
    }
    let failure = Failure::from_error(error);
    let _ = writeln!(io::stderr(), "{failure}");
    failure
}

/// Logs warnings straight to stderr.
pub fn for_command() {
    install(LevelFilter::WARN, io::stderr);
}

/// Logs through a thread, and drops lines rather than wait for a stalled reader.
pub fn for_daemon() -> io::Result<Queue> {
    let (sender, entries) = mpsc::sync_channel(QUEUE);
    thread::Builder::new().name("log".into()).spawn(move || {
        for entry in entries {
            match entry {
                Entry::Line(line) => drop(io::stderr().write_all(&line)),
                Entry::Flush(done) => drop(done),
            }
        }
    })?;
    let lines = sender.clone();
    install(LevelFilter::INFO, move || Lines(lines.clone()));
    Ok(Queue(sender))
}

fn install(default: LevelFilter, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    let level = std::env::var("READGUARD_LOG")
        .ok()
        .and_then(|level| level.parse().ok());
    let level = level.unwrap_or(default);
    // Libraries trace every step, and some would log what they read from a server.
    let filter = Targets::new()
        .with_default(level.min(LevelFilter::WARN))
        // It logs each failed retry, where the guard logs an outage once.
        .with_target("kube_client", LevelFilter::OFF)
        .with_targets([("readguard", level), ("guard_", level)]);
    let lines = fmt::layer()
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(writer);
    let _ = tracing_subscriber::registry()
        .with(lines)
        .with(filter)
        .try_init();
}

enum Entry {
    Line(Vec<u8>),
    Flush(SyncSender<()>),
}

struct Lines(SyncSender<Entry>);

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.0.try_send(Entry::Line(line.to_vec()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Flushes the log when dropped.
pub struct Queue(SyncSender<Entry>);

impl Drop for Queue {
    fn drop(&mut self) {
        let (done, flushed) = mpsc::sync_channel(0);
        if self.0.try_send(Entry::Flush(done)).is_ok() {
            let _ = flushed.recv_timeout(FLUSH_TIMEOUT);
        }
    }
}
