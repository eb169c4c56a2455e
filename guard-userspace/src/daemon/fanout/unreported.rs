//! Keeps a digest of the refusals that each run's agent hook has not yet collected.
//!
//! When there are too many digests, the user with the most loses their oldest.

use std::{
    collections::HashMap,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use guard_events::{digest::Digest, model::Event};
use indexmap::IndexMap;

const MAX_DIGESTS: usize = 512;
/// Older digests are dropped, since a container or a cgroup may outlive the agent that was refused.
const MAX_AGE: Duration = Duration::from_secs(3600);

/// By run and user, oldest first, each with the time of its last refusal.
#[derive(Default)]
pub struct UnreportedRefusals(IndexMap<(u64, Option<u32>), (Instant, Digest)>);

impl UnreportedRefusals {
    pub fn add(&mut self, runs: impl Iterator<Item = u64>, event: &Arc<Event>, now: Instant) {
        for run in runs.filter(|_| Digest::accepts(event)) {
            let (last, digest) =
                (self.0.entry((run, event.uid))).or_insert((now, Digest::default()));
            if now - mem::replace(last, now) > MAX_AGE {
                *digest = Digest::default();
            }
            digest.add(event);
            if self.0.len() > MAX_DIGESTS {
                self.evict();
            }
        }
    }

    /// Removes and returns a run's digest. As with events, only root gets other users' refusals.
    pub fn take(&mut self, run: u64, uid: u32, now: Instant) -> Digest {
        let theirs = (self.0).extract_if(.., |key, _| {
            key.0 == run && (uid == 0 || key.1 == Some(uid))
        });
        let fresh = theirs.filter(|(_, (last, _))| now - *last <= MAX_AGE);
        fresh.fold(Digest::default(), |all, (_, (_, digest))| all.merge(digest))
    }

    fn evict(&mut self) {
        let mut by_user = HashMap::<_, usize>::new();
        (self.0.keys()).for_each(|&(_, user)| *by_user.entry(user).or_default() += 1);
        let most = by_user.values().max();
        let mut users = self.0.keys().map(|(_, user)| user);
        if let Some(oldest) = users.position(|user| by_user.get(user) == most) {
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
    fn a_digest_is_taken_once_and_only_by_its_own_user() {
        let (mut unreported, now) = (UnreportedRefusals::default(), Instant::now());
        unreported.add([1, 2].into_iter(), &refusal(1000), now);
        let mut takes = |run, uid| !unreported.take(run, uid, now).rules.is_empty();
        assert!(!takes(3, 0) && !takes(1, 1001));
        assert!(takes(1, 1000) && !takes(1, 1000));
        assert!(takes(2, 0));
        unreported.add(1..2, &refusal(0), now);
        assert!(unreported.take(1, 0, now + 2 * MAX_AGE).rules.is_empty());
    }

    #[test]
    fn one_user_cannot_crowd_out_another() {
        let (mut unreported, now) = (UnreportedRefusals::default(), Instant::now());
        unreported.add(1..2, &refusal(1000), now);
        unreported.add(2..5000, &refusal(1001), now);
        assert_eq!(unreported.0.len(), MAX_DIGESTS);
        assert_eq!(unreported.take(1, 1000, now).rules.len(), 1);
        assert_eq!(unreported.take(4999, 1001, now).rules.len(), 1);
    }
}
