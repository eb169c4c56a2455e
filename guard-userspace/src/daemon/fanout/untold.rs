//! The refusals that each run has yet to hear of. When too many runs have some, the user with the most loses their oldest.

use std::{
    collections::HashMap,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use guard_events::{digest::Digest, model::Event};
use indexmap::IndexMap;

const MAX_DIGESTS: usize = 512;
/// A container or a cgroup may outlive the agent that was refused.
const STALE: Duration = Duration::from_secs(3600);

/// By run and user, oldest first, each with the time of its last refusal.
#[derive(Default)]
pub struct Untold(IndexMap<(u64, Option<u32>), (Instant, Digest)>);

impl Untold {
    pub fn add(&mut self, runs: impl Iterator<Item = u64>, event: &Arc<Event>, now: Instant) {
        for run in runs.filter(|_| Digest::takes(event)) {
            let (last, digest) =
                (self.0.entry((run, event.uid))).or_insert((now, Digest::default()));
            if now - mem::replace(last, now) > STALE {
                *digest = Digest::default();
            }
            digest.add(event);
            if self.0.len() > MAX_DIGESTS {
                self.evict();
            }
        }
    }

    /// As with events, only root hears of other users.
    pub fn take(&mut self, run: u64, uid: u32, now: Instant) -> Digest {
        let theirs = (self.0).extract_if(.., |key, _| {
            key.0 == run && (uid == 0 || key.1 == Some(uid))
        });
        let fresh = theirs.filter(|(_, (last, _))| now - *last <= STALE);
        fresh.fold(Digest::default(), |all, (_, (_, digest))| all.merge(digest))
    }

    fn evict(&mut self) {
        let mut by_user = HashMap::<_, usize>::new();
        (self.0.keys()).for_each(|&(_, user)| *by_user.entry(user).or_default() += 1);
        let most = by_user.values().max();
        if let Some(oldest) = self
            .0
            .keys()
            .position(|(_, user)| by_user.get(user) == most)
        {
            self.0.shift_remove_index(oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(uid: u32) -> Arc<Event> {
        Arc::new(Event {
            enforced: Some(true),
            uid: Some(uid),
            ..Event::default()
        })
    }

    #[test]
    fn each_run_hears_once_and_only_of_its_own_user() {
        let (mut untold, now) = (Untold::default(), Instant::now());
        untold.add([1, 2].into_iter(), &refusal(1000), now);
        let mut hears = |run, uid| !untold.take(run, uid, now).rules.is_empty();
        assert!(!hears(3, 0) && !hears(1, 1001));
        assert!(hears(1, 1000) && !hears(1, 1000));
        assert!(hears(2, 0));
        untold.add(1..2, &refusal(0), now);
        assert!(untold.take(1, 0, now + 2 * STALE).rules.is_empty());
    }

    #[test]
    fn one_user_cannot_crowd_out_another() {
        let (mut untold, now) = (Untold::default(), Instant::now());
        untold.add(1..2, &refusal(1000), now);
        untold.add(2..5000, &refusal(1001), now);
        assert_eq!(untold.0.len(), MAX_DIGESTS);
        assert_eq!(untold.take(1, 1000, now).rules.len(), 1);
        assert_eq!(untold.take(4999, 1001, now).rules.len(), 1);
    }
}
