//! Turns pauses and resumes into events.
//!
//! `readguard pause` writes straight to the kernel, so the guard must notice the change by itself.

use std::time::Instant;

use guard_bpf::pause::PauseStatus;
use guard_events::model::{Event, EventAction};

/// The most events for the switches between two checks, however many there were.
const MAX_MISSED: u64 = 16;

#[derive(Default)]
pub struct PauseTracker(Option<PauseStatus>);

impl PauseTracker {
    /// When the pause will have ended by itself.
    pub fn deadline(&self) -> Option<Instant> {
        Some(Instant::now() + self.0?.time_left()?)
    }

    /// Takes the position of the switch, and returns an event for each change since the last call.
    pub fn update(&mut self, now: PauseStatus) -> Vec<Event> {
        let at_start = PauseStatus {
            changes: now.changes,
            ..PauseStatus::default()
        };
        let before = self.0.replace(now).unwrap_or(at_start);
        let mut changes = now.changes.saturating_sub(before.changes).min(MAX_MISSED);
        // The kernel does not count the end of a timed pause as a switch.
        if (changes % 2 == 1) != (before.is_paused != now.is_paused) {
            changes += 1;
        }
        if changes == 0 && before.until_ns != now.until_ns {
            changes = 1;
        }
        let event = |still_to_come: u64| match now.is_paused == still_to_come.is_multiple_of(2) {
            true => Event::pause_or_resume(
                EventAction::Pause,
                now.ends_at().filter(|_| still_to_come == 0),
            ),
            false => Event::pause_or_resume(EventAction::Resume, None),
        };
        (0..changes).rev().map(event).collect()
    }
}

#[cfg(test)]
mod tests {
    use EventAction::{Pause, Resume};

    use super::*;

    #[test]
    fn no_switch_is_missed_or_reported_twice() {
        let mut pauses = PauseTracker::default();
        let mut look = |is_paused, until_ns, switches| {
            let events = pauses.update(PauseStatus {
                is_paused,
                until_ns,
                changes: switches,
            });
            events.iter().map(|it| it.action).collect::<Vec<_>>()
        };
        assert_eq!(look(true, None, 7), [Pause], "it starts paused");
        assert_eq!(look(true, None, 7), []);
        assert_eq!(look(false, None, 10), [Resume, Pause, Resume]);
        assert_eq!(look(true, Some(5), 11), [Pause]);
        assert_eq!(look(true, Some(9), 11), [Pause], "it is made longer");
        assert_eq!(look(false, None, 11), [Resume], "it ends by itself");
        assert_eq!(look(false, None, 12), [Pause, Resume], "a short one");
    }
}
