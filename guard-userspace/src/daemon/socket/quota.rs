//! Shares the connections out by user, and leaves the guard descriptors of its own.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Weak},
};

use tokio::{
    sync::{Mutex, oneshot},
    time::Instant,
};

const MAX_PER_USER: usize = 512;
const MAX_UNPRIVILEGED: usize = 2048;
/// For the hooks, the maps, a reload, the sources and the metrics.
const RESERVED_DESCRIPTORS: usize = 192;

/// What a user's connections share. Each holds it, so its count is theirs.
pub struct Account {
    /// When the user's next `status` may start. Held while one is answered.
    pub status_turn: Mutex<Instant>,
}

/// One connection's place.
pub struct Seat {
    pub account: Arc<Account>,
    /// Resolves if the connection is to give way, which can happen until this is dropped.
    pub eviction: oneshot::Receiver<()>,
}

#[derive(Default)]
pub struct Quota {
    accounts: HashMap<u32, Weak<Account>>,
    /// The connections that have asked for nothing yet, oldest first.
    silent: VecDeque<(u32, oneshot::Sender<()>)>,
}

impl Quota {
    /// `descriptors` is the guard's limit. A user at theirs gets the place of their oldest silent connection.
    pub fn admit(&mut self, uid: u32, descriptors: usize) -> Option<Seat> {
        self.accounts
            .retain(|_, account| account.strong_count() != 0);
        self.silent.retain(|(_, evict)| !evict.is_closed());
        if !self.has_room(uid, descriptors) {
            let oldest = self.silent.iter().position(|&(owner, _)| owner == uid)?;
            let _ = self.silent.remove(oldest)?.1.send(());
        }
        let account = self
            .accounts
            .get(&uid)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let status_turn = Mutex::new(Instant::now());
                Arc::new(Account { status_turn })
            });
        self.accounts.insert(uid, Arc::downgrade(&account));
        let (evict, eviction) = oneshot::channel();
        self.silent.push_back((uid, evict));
        Some(Seat { account, eviction })
    }

    /// Users have three quarters of the room, so they cannot lock root out, and
    /// each may take no more than it leaves, so they cannot lock each other out.
    fn has_room(&self, uid: u32, descriptors: usize) -> bool {
        let room = (descriptors.saturating_sub(RESERVED_DESCRIPTORS)).max(descriptors / 8);
        let held = |uid| self.accounts.get(&uid).map_or(0, Weak::strong_count);
        let everyone: usize = self.accounts.values().map(Weak::strong_count).sum();
        let left = MAX_UNPRIVILEGED
            .min(room / 4 * 3)
            .saturating_sub(everyone - held(0));
        everyone < room && (uid == 0 || held(uid) < left.min(MAX_PER_USER))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Connects, and speaks, until the user is turned away.
    fn fill(quota: &mut Quota, uid: u32, descriptors: usize) -> Vec<Arc<Account>> {
        std::iter::from_fn(|| Some(quota.admit(uid, descriptors)?.account))
            .take(5000)
            .collect()
    }

    #[test]
    fn nobody_takes_the_last_descriptor_or_another_users_place() {
        for (descriptors, expected) in [(256, [24, 12, 28]), (1 << 20, [512, 512, 5000])] {
            let mut quota = Quota::default();
            let held = [1000, 1001, 0].map(|uid| fill(&mut quota, uid, descriptors));
            assert_eq!(held.each_ref().map(Vec::len), expected);
        }
    }

    #[test]
    fn a_silent_connection_gives_way_to_its_own_user() {
        let mut quota = Quota::default();
        let mut silent = quota.admit(0, 256).unwrap();
        let others: Vec<_> = (1..64)
            .map(|_| quota.admit(0, 256).unwrap().account)
            .collect();
        assert!(quota.admit(1000, 256).is_none() && silent.eviction.try_recv().is_err());
        assert!(quota.admit(0, 256).is_some() && silent.eviction.try_recv().is_ok());
        drop(others);
    }
}
