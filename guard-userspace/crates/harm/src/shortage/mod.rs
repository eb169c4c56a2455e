//! The last resort for memory: notices that a pool is about to run out, whatever fills it.
//!
//! This file reads the pools, and `descent` decides from the numbers alone.

mod descent;

use std::{
    collections::HashMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use guard_linux::thread::Thread;

pub use self::descent::{Culprit, ProcessSizes, Severity};
use self::descent::{Descent, PoolLevel};
use crate::{Resources, cgroups::CgroupLimit, memory::HostMemory};

/// A limit may change, and a process may move to another cgroup.
const LIMITS_GAP: Duration = Duration::from_millis(250);

/// Follows the host's memory, and that of each cgroup around one process.
#[derive(Default)]
pub struct ShortageMonitor {
    limits: Option<(Instant, Vec<CgroupLimit>)>,
    /// By cgroup. The host's has none.
    descents: HashMap<Option<PathBuf>, Descent>,
}

/// How things stand in one pool.
pub struct Shortage {
    /// `None` for the host.
    pub cgroup: Option<PathBuf>,
    pub total: u64,
    /// In bytes, with the swap that may be used.
    pub left: u64,
    pub reserve: u64,
    /// How many bytes are used up each second.
    pub rate: u64,
    pub is_near: bool,
    /// It has not lately fallen.
    pub is_calm: bool,
    pub culprit: Option<Culprit>,
    /// How soon to look again.
    pub gap: Duration,
}

impl Shortage {
    /// What is left above the reserve.
    pub fn spare(&self) -> u64 {
        self.left.saturating_sub(self.reserve)
    }
}

pub struct ShortageQuery {
    /// The process whose cgroups count.
    pub anchor: Thread,
    /// `None` takes one that suits the pool's size.
    pub reserve: Option<u64>,
    /// How late the caller has lately been.
    pub lateness: Duration,
}

impl ShortageMonitor {
    /// `sizes` gives the memory of the run's processes. It is called only when a level has moved.
    pub fn update(
        &mut self,
        query: &ShortageQuery,
        resources: &Resources,
        mut sizes: impl FnMut() -> ProcessSizes,
    ) -> Vec<Shortage> {
        let (Ok(host), now) = (HostMemory::read(), Instant::now()) else {
            return Vec::new();
        };
        self.limits.take_if(|(at, _)| now >= *at + LIMITS_GAP);
        let (_, limits) = self.limits.get_or_insert_with(|| {
            let found = resources.cgroups.limits_of(query.anchor);
            (now, found.unwrap_or_default())
        });
        let of_host = PoolLevel::of_host(host.total, host.available + host.free_swap);
        let of_cgroups = limits.iter().filter_map(|limit| {
            let (max, left) = limit.left_until_oom(host.free_swap)?;
            Some((Some(limit.cgroup.clone()), PoolLevel::of_cgroup(max, left)))
        });
        let levels = Vec::from_iter([(None, of_host)].into_iter().chain(of_cgroups));
        (self.descents).retain(|known, _| levels.iter().any(|it| it.0 == *known));
        let judge = |(cgroup, level): (Option<PathBuf>, PoolLevel)| {
            let level = level.with_reserve(query.reserve);
            let descent = self.descents.entry(cgroup.clone()).or_default();
            let (culprit, gap) = descent.update(level, now, query.lateness, &mut sizes);
            Shortage {
                cgroup,
                total: level.total,
                is_near: descent.is_near(),
                is_calm: descent.is_calm,
                left: level.left,
                reserve: level.reserve,
                rate: descent.rate,
                culprit,
                gap,
            }
        };
        levels.into_iter().map(judge).collect()
    }

    /// Call it once a culprit has been stopped, so that what it took is held against nobody.
    pub fn start_afresh(&mut self) {
        self.descents.clear();
    }
}
