//! Limits the connections of each user, and keeps some descriptors free for the guard itself.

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
/// For the LSM hooks, the maps, a reload, the sources and the metrics.
const RESERVED_DESCRIPTORS: usize = 192;

/// Shared by a user's connections, so its reference count is their number.
pub struct UserState {
    /// When the user's next scan may start. It stays locked during a scan.
    pub next_scan: Mutex<Instant>,
}

/// The right to keep one connection open.
pub struct Permit {
    pub user: Arc<UserState>,
    /// Resolves if the connection is evicted. Dropping it rules that out.
    pub eviction: oneshot::Receiver<()>,
}

#[derive(Default)]
pub struct ConnectionQuota {
    users: HashMap<u32, Weak<UserState>>,
    /// The connections that have asked for nothing yet, oldest first.
    silent: VecDeque<(u32, oneshot::Sender<()>)>,
}

impl ConnectionQuota {
    /// `descriptors` is the guard's limit on open files. If the user has no room left, their oldest
    /// silent connection is evicted.
    pub fn admit(&mut self, uid: u32, descriptors: usize) -> Option<Permit> {
        self.users.retain(|_, user| user.strong_count() != 0);
        self.silent.retain(|(_, evict)| !evict.is_closed());
        if !self.has_room(uid, descriptors) {
            let oldest = self.silent.iter().position(|&(owner, _)| owner == uid)?;
            let _ = self.silent.remove(oldest)?.1.send(());
        }
        let known = self.users.get(&uid).and_then(Weak::upgrade);
        let user = known.unwrap_or_else(|| {
            let next_scan = Mutex::new(Instant::now());
            Arc::new(UserState { next_scan })
        });
        self.users.insert(uid, Arc::downgrade(&user));
        let (evict, eviction) = oneshot::channel();
        self.silent.push_back((uid, evict));
        Some(Permit { user, eviction })
    }

    /// Users together get three quarters of the room, so they cannot lock root out. Each may hold
    /// no more than stays free, so they cannot lock each other out.
    fn has_room(&self, uid: u32, descriptors: usize) -> bool {
        let room = (descriptors.saturating_sub(RESERVED_DESCRIPTORS)).max(descriptors / 8);
        let held = |uid| self.users.get(&uid).map_or(0, Weak::strong_count);
        let everyone: usize = self.users.values().map(Weak::strong_count).sum();
        let left = MAX_UNPRIVILEGED
            .min(room / 4 * 3)
            .saturating_sub(everyone - held(0));
        everyone < room && (uid == 0 || held(uid) < left.min(MAX_PER_USER))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Opens connections that are not silent, until the user is rejected.
    fn fill(quota: &mut ConnectionQuota, uid: u32, descriptors: usize) -> Vec<Arc<UserState>> {
        std::iter::from_fn(|| Some(quota.admit(uid, descriptors)?.user))
            .take(5000)
            .collect()
    }

    #[test]
    fn nobody_takes_the_last_descriptor_or_another_users_place() {
        for (descriptors, expected) in [(256, [24, 12, 28]), (1 << 20, [512, 512, 5000])] {
            let mut quota = ConnectionQuota::default();
            let held = [1000, 1001, 0].map(|uid| fill(&mut quota, uid, descriptors));
            assert_eq!(held.each_ref().map(Vec::len), expected);
        }
    }

    #[test]
    fn a_silent_connection_is_evicted_only_for_its_own_user() {
        let mut quota = ConnectionQuota::default();
        let mut silent = quota.admit(0, 256).unwrap();
        let others: Vec<_> = (1..64).map(|_| quota.admit(0, 256).unwrap().user).collect();
        assert!(quota.admit(1000, 256).is_none() && silent.eviction.try_recv().is_err());
        assert!(quota.admit(0, 256).is_some() && silent.eviction.try_recv().is_ok());
        drop(others);
    }
}
