//! Notices each pause and resume. They are written straight to the kernel, so nobody tells the guard.

use std::time::Instant;

use guard_bpf::switch::Position;
use guard_events::model::{Action, Event};

/// However long the guard was away, a few lines tell the story.
const MAX_MISSED: u64 = 16;

#[derive(Default)]
pub struct Pauses(Option<Position>);

impl Pauses {
    /// When the pause will have ended by itself.
    pub fn deadline(&self) -> Option<Instant> {
        Some(Instant::now() + self.0?.time_left()?)
    }

    /// What has happened since the last look.
    pub fn since_last_look(&mut self, now: Position) -> Vec<Event> {
        let at_start = Position {
            switches: now.switches,
            ..Position::default()
        };
        let before = self.0.replace(now).unwrap_or(at_start);
        let mut changes = now.switches.saturating_sub(before.switches).min(MAX_MISSED);
        // A pause that ends by itself is not counted.
        if (changes % 2 == 1) != (before.is_paused != now.is_paused) {
            changes += 1;
        }
        if changes == 0 && before.until_ns != now.until_ns {
            changes = 1;
        }
        let event = |still_to_come: u64| match now.is_paused == still_to_come.is_multiple_of(2) {
            true => Event::switch(Action::Pause, now.ends_at().filter(|_| still_to_come == 0)),
            false => Event::switch(Action::Resume, None),
        };
        (0..changes).rev().map(event).collect()
    }
}

#[cfg(test)]
mod tests {
    use Action::{Pause, Resume};

    use super::*;

    #[test]
    fn no_switch_is_missed_or_told_twice() {
        let mut pauses = Pauses::default();
        let mut look = |is_paused, until_ns, switches| {
            let events = pauses.since_last_look(Position {
                is_paused,
                until_ns,
                switches,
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
