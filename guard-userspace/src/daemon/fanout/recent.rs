//! The latest events. When there are too many, the loudest run of the loudest user loses its oldest.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
    hash::Hash,
    sync::Arc,
};

use crate::event::model::Event;

pub const KEPT: usize = 256;

#[derive(Default)]
pub struct Recent {
    /// Each with its run.
    events: VecDeque<(u64, Arc<Event>)>,
    by_user: HashMap<Option<u32>, usize>,
    by_run: HashMap<(Option<u32>, u64), usize>,
}

impl Recent {
    pub fn push(&mut self, run: u64, event: Arc<Event>) {
        *self.by_user.entry(event.uid).or_default() += 1;
        *self.by_run.entry((event.uid, run)).or_default() += 1;
        self.events.push_back((run, event));
        if self.events.len() > KEPT {
            self.evict();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Event>> {
        self.events.iter().map(|(_, event)| event)
    }

    fn evict(&mut self) {
        let loudest = self.by_user.values().max();
        let Some((_, oldest)) =
            (self.events.iter()).find(|(_, event)| self.by_user.get(&event.uid) == loudest)
        else {
            return;
        };
        let user = oldest.uid;
        let theirs = (self.events.iter().enumerate()).filter(|(_, (_, event))| event.uid == user);
        let victim = theirs.min_by_key(|(_, (run, _))| Reverse(self.by_run.get(&(user, *run))));
        if let Some((run, _)) = victim
            .map(|(at, _)| at)
            .and_then(|at| self.events.remove(at))
        {
            count_down(&mut self.by_user, user);
            count_down(&mut self.by_run, (user, run));
        }
    }
}

fn count_down<K: Eq + Hash>(counts: &mut HashMap<K, usize>, key: K) {
    match counts.get_mut(&key) {
        Some(count @ 2..) => *count -= 1,
        _ => _ = counts.remove(&key),
    }
}
