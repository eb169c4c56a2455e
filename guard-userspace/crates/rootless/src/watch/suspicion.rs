//! What is remembered about a suspect: a process that has reached a limit, or is near one.

use std::time::Instant;

use super::{
    reader_threads::ReaderThreads,
    restricted_file::{ReachedLimit, RestrictedFile},
    trace_check::TraceCheck,
};

/// A process that is traced as a precaution, before it reaches a limit, stays traced for at least
/// this many calls. Under load, `traced_until` can pass between two calls.
pub const PRECAUTION_CALLS: u32 = 32;

#[derive(Default)]
pub struct Suspicion {
    pub check: Option<TraceCheck>,
    pub readers: ReaderThreads,
    /// Set for a walk, which outlasts each of its files, or as a precaution when harm is near.
    pub traced_until: Option<Instant>,
    /// How many more calls it stays traced for, as a precaution.
    pub calls_left: u32,
    /// How many bytes it, or its crowd, may read before it can be traced.
    pub lookahead: u64,
    /// It was seized as one of a crowd, so its harm is measured from its first byte.
    pub is_in_crowd: bool,
    /// The process was traced as one of a crowd and released, and has opened no restricted file
    /// since. It does not count towards another crowd.
    pub is_cleared: bool,
    pub untraceable: UntraceableState,
}

impl Suspicion {
    /// Does nothing if a check is already under way.
    pub fn start_check(&mut self, fd: u32, file: &RestrictedFile, limit: ReachedLimit) {
        let start = || TraceCheck::new(fd, limit.kind, file.name(), limit.is_enforced);
        self.check.get_or_insert_with(start);
    }

    pub fn trace_until(&mut self, end: Instant) {
        self.traced_until = self.traced_until.max(Some(end));
    }
}

/// The evidence against a suspect that cannot be traced.
#[derive(Default)]
pub struct UntraceableState {
    /// The descriptor that was last over its limit, and for how many polls.
    pub fd: Option<u32>,
    pub polls: u32,
    /// How many polls in a row have found nothing else that it could be reading.
    pub sole_source_polls: u32,
    /// The most memory that was left to it since it reached the limit, and its byte count then.
    pub since_limit: Option<(u64, u64)>,
    /// How many bytes it may read before the next poll.
    pub next_bytes: u64,
    pub is_reported: bool,
    pub is_killed: bool,
}
