//! Detects whether calls come from one busy thread or from several in parallel.
//!
//! Waking a thread on the current CPU is several times cheaper than waking it on an idle one. But
//! that also pulls parallel callers onto one CPU, so the pool then turns such wake-ups off.

use std::time::{Duration, Instant};

use guard_linux::thread::Thread;

/// How many calls are looked at together.
const BATCH: u32 = 64;
/// A batch that takes longer leaves the scheduler time to spread the callers out again.
const MAX_BATCH_TIME: Duration = Duration::from_millis(4);

pub struct Concurrency {
    started: Instant,
    calls: u32,
    caller: Thread,
    changes_of_caller: u32,
    pub is_parallel: bool,
}

impl Concurrency {
    pub fn new(now: Instant) -> Self {
        Self {
            started: now,
            calls: 0,
            caller: Thread(0),
            changes_of_caller: 0,
            is_parallel: false,
        }
    }

    /// Returns the new value of `is_parallel` if this call has changed it.
    pub fn note_call(&mut self, caller: Thread, now: Instant) -> Option<bool> {
        self.changes_of_caller += u32::from(std::mem::replace(&mut self.caller, caller) != caller);
        self.calls += 1;
        let is_dense = now.duration_since(self.started) < MAX_BATCH_TIME;
        if is_dense && self.calls < BATCH {
            return None;
        }
        // With programs that run one after another, the caller changes far less often than this.
        let is_parallel = is_dense && self.changes_of_caller >= BATCH / 4;
        (self.started, self.calls, self.changes_of_caller) = (now, 0, 0);
        let was_parallel = std::mem::replace(&mut self.is_parallel, is_parallel);
        (was_parallel != is_parallel).then_some(is_parallel)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_dense_calls_from_several_threads_are_parallel() {
        let mut now = Instant::now();
        let mut concurrency = Concurrency::new(now);
        let mut after = |threads: u32, microseconds| {
            for call in 0..2 * BATCH {
                now += Duration::from_micros(microseconds);
                concurrency.note_call(Thread(call % threads), now);
            }
            concurrency.is_parallel
        };
        assert_eq!(
            [after(2, 20), after(1, 20), after(8, 20), after(8, 500)],
            [true, false, true, false]
        );
    }
}
