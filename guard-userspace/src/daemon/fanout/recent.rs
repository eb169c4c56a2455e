//! Keeps the latest events.
//!
//! When there are too many, the user with the most loses one: the oldest of their run with the
//! most. So a flood pushes out only its own events.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
    hash::Hash,
    sync::Arc,
};

use guard_common::matcher::marks::OUTER_RUNS;
use guard_control::protocol::MAX_RECENT;
use guard_events::{RunEvent, model::Event};

#[derive(Default)]
pub struct Recent {
    events: VecDeque<RecentEvent>,
    by_user: HashMap<Option<u32>, usize>,
    by_run: HashMap<(Option<u32>, u64), usize>,
}

struct RecentEvent {
    event: Arc<Event>,
    run: u64,
    outer: [u64; OUTER_RUNS],
}

impl Recent {
    pub fn push(&mut self, &RunEvent { run, outer, .. }: &RunEvent, event: Arc<Event>) {
        *self.by_user.entry(event.uid).or_default() += 1;
        *self.by_run.entry((event.uid, run)).or_default() += 1;
        self.events.push_back(RecentEvent { event, run, outer });
        if self.events.len() > MAX_RECENT {
            self.evict();
        }
    }

    /// The events of one run and of the runs nested in it, or else all.
    pub fn of(&self, run: Option<u64>) -> impl Iterator<Item = &Arc<Event>> {
        let is_wanted =
            move |it: &&RecentEvent| run.is_none_or(|run| it.run == run || it.outer.contains(&run));
        self.events.iter().filter(is_wanted).map(|it| &it.event)
    }

    fn evict(&mut self) {
        let most = self.by_user.values().max();
        let mut users = self.events.iter().map(|it| it.event.uid);
        let Some(user) = users.find(|user| self.by_user.get(user) == most) else {
            return;
        };
        let theirs = (self.events.iter().enumerate()).filter(|(_, it)| it.event.uid == user);
        let victim = theirs.min_by_key(|(_, it)| Reverse(self.by_run.get(&(user, it.run))));
        if let Some(gone) = victim.map(|it| it.0).and_then(|at| self.events.remove(at)) {
            count_down(&mut self.by_user, user);
            count_down(&mut self.by_run, (user, gone.run));
        }
    }
}

fn count_down<K: Eq + Hash>(counts: &mut HashMap<K, usize>, key: K) {
    match counts.get_mut(&key) {
        Some(count @ 2..) => *count -= 1,
        _ => _ = counts.remove(&key),
    }
}
