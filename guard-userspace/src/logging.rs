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

const QUEUE_LINES: usize = 256;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Prints an error to stderr, and returns its summary.
pub fn report(error: &anyhow::Error) -> Failure {
    if let Some(diagnostics) = error.downcast_ref::<Diagnostics>() {
        print_diagnostics(diagnostics);
        return diagnostics.summary();
    }
    let failure = Failure::from_error(error);
    let _ = writeln!(io::stderr(), "{failure}");
    failure
}

/// Writes to stderr, in colour where that is wanted.
pub fn print_diagnostics(diagnostics: &Diagnostics) {
    if !diagnostics.is_empty() {
        let _ = writeln!(anstream::stderr(), "{}", diagnostics.styled());
    }
}

/// Logs warnings straight to stderr.
pub fn for_command() {
    install(LevelFilter::WARN, io::stderr);
}

/// Logs bare warnings, which another program shows to the person.
pub fn for_relay() {
    let lines = tracing_subscriber::fmt()
        .without_time()
        .with_level(false)
        .with_target(false);
    let _ = (lines
        .with_max_level(LevelFilter::WARN)
        .with_writer(io::stderr))
    .try_init();
}

/// Logs through a thread, and drops lines rather than wait for a stalled reader of stderr.
pub fn for_daemon() -> io::Result<LogQueue> {
    let (sender, messages) = mpsc::sync_channel(QUEUE_LINES);
    thread::Builder::new().name("log".into()).spawn(move || {
        for message in messages {
            match message {
                LogMessage::Line(line) => drop(io::stderr().write_all(&line)),
                LogMessage::Flush(done) => drop(done),
            }
        }
    })?;
    let lines = sender.clone();
    install(LevelFilter::INFO, move || QueueWriter(lines.clone()));
    Ok(LogQueue(sender))
}

fn install(default: LevelFilter, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    let wanted = std::env::var("READGUARD_LOG").ok();
    let lines = fmt::layer()
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(writer);
    let _ = tracing_subscriber::registry()
        .with(lines)
        .with(filter(wanted.as_deref(), default))
        .try_init();
}

/// `wanted` is the value of `READGUARD_LOG`.
fn filter(wanted: Option<&str>, default: LevelFilter) -> Targets {
    let level = wanted.and_then(|it| it.parse().ok()).unwrap_or(default);
    Targets::new()
        // Libraries trace every step, and some would log what they read from a server.
        .with_default(level.min(LevelFilter::WARN))
        // This one logs each failed retry, where the guard logs an outage once.
        .with_target("kube_client", LevelFilter::OFF)
        // Targets match by prefix, so `guard_` covers all our crates.
        .with_targets([("readguard", level), ("guard_", level)])
}

enum LogMessage {
    Line(Vec<u8>),
    Flush(SyncSender<()>),
}

struct QueueWriter(SyncSender<LogMessage>);

impl Write for QueueWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.0.try_send(LogMessage::Line(line.to_vec()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Flushes the log when dropped.
pub struct LogQueue(SyncSender<LogMessage>);

impl Drop for LogQueue {
    fn drop(&mut self) {
        let (done, flushed) = mpsc::sync_channel(0);
        if self.0.try_send(LogMessage::Flush(done)).is_ok() {
            let _ = flushed.recv_timeout(FLUSH_TIMEOUT);
        }
    }
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    /// A target in the binary, and one in each crate of the workspace that it depends on.
    fn our_targets() -> Vec<String> {
        let packages = (include_str!("../Cargo.toml").lines())
            .filter_map(|line| line.split(['.', ' ']).next())
            .filter(|name| name.starts_with("guard-"));
        let mut targets: Vec<_> = packages.map(|it| it.replace('-', "_") + "::any").collect();
        assert!(targets.contains(&"guard_bpf::any".to_owned()));
        targets.push(module_path!().to_owned());
        targets
    }

    #[test]
    fn the_variable_sets_the_level_of_the_binary_and_of_all_our_crates() {
        for (wanted, last_shown, first_hidden) in [
            (Some("debug"), Level::DEBUG, Level::TRACE),
            (Some("error"), Level::ERROR, Level::WARN),
            (Some("nonsense"), Level::INFO, Level::DEBUG),
            (None, Level::INFO, Level::DEBUG),
        ] {
            let filter = filter(wanted, LevelFilter::INFO);
            for target in our_targets() {
                assert!(filter.would_enable(&target, &last_shown), "{target}");
                assert!(!filter.would_enable(&target, &first_hidden), "{target}");
            }
        }
    }

    #[test]
    fn the_variable_never_makes_a_library_verbose() {
        let filter = filter(Some("trace"), LevelFilter::INFO);
        assert!(filter.would_enable("hyper::proto", &Level::WARN));
        assert!(!filter.would_enable("hyper::proto", &Level::INFO));
        assert!(!filter.would_enable("kube_client::client", &Level::ERROR));
    }
}
