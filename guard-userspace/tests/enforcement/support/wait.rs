//! Waiting on conditions.

use std::{
    thread,
    time::{Duration, Instant},
};

/// How long any one step may take. Generous, since guests are emulated.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(60);

/// Polls until `look` finds something or `patience` runs out.
pub fn poll<T>(timeout: Duration, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return Some(found);
        }
        let waited = started.elapsed();
        if waited > timeout {
            return None;
        }
        thread::sleep((waited / 8).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    match poll(STEP_TIMEOUT, look) {
        Some(found) => found,
        None => panic!("gave up waiting for {what}"),
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
