//! What is left of memory, to each process that holds a stream's bytes.

use std::{collections::HashMap, io};

use guard_common::limits::stream::Harm;
use guard_linux::{
    file,
    thread::{Fields, Thread},
};

use crate::{
    cgroups::{Bound, Hierarchy},
    flow::{Flow, Stage},
    judge::{Holding, Pool, Role, Size, Supply},
    warn_if_hidden,
};

/// What `/proc/meminfo` says, in bytes.
#[derive(Clone, Copy)]
pub struct HostMemory {
    available: u64,
    /// In tmpfs and the like.
    shared: u64,
    free_swap: u64,
    /// Written, and not yet on a disk.
    pub dirty: u64,
}

impl HostMemory {
    pub fn now() -> io::Result<Self> {
        let fields = Fields(file::read_generated("/proc/meminfo")?);
        let sum = |names: &[&str]| -> u64 {
            (names
                .iter()
                .filter_map(|name| fields.first::<u64>(name).ok()))
            .sum::<u64>()
                << 10
        };
        Ok(Self {
            // Before Linux 3.14, it has to be added up.
            available: match fields.first::<u64>("MemAvailable") {
                Ok(kibibytes) => kibibytes << 10,
                Err(_) => sum(&["MemFree", "Active(file)", "Inactive(file)"]),
            },
            shared: sum(&["Shmem"]),
            free_swap: sum(&["SwapFree"]),
            dirty: sum(&["Dirty", "Writeback"]),
        })
    }
}

/// How much more memory a process can take.
pub fn left_to(process: Thread, cgroups: &Hierarchy) -> io::Result<u64> {
    let host = HostMemory::now()?;
    let bounds = cgroups.bounds(process).unwrap_or_default();
    let lefts = bounds.iter().filter_map(|it| it.left(host.free_swap));
    Ok(lefts.fold(host.available, Ord::min))
}

/// Finds the supplies of one stream.
#[derive(Default)]
pub struct Memory {
    /// The cgroups around each stage.
    bounds: HashMap<Thread, Vec<Bound>>,
    least_shared: Option<u64>,
}

impl Memory {
    /// The host's, whose swap is not counted since a host that swaps in earnest is frozen
    /// already, and that of each cgroup with a limit.
    pub fn supplies(&mut self, flow: &Flow, host: HostMemory, cgroups: &Hierarchy) -> Vec<Supply> {
        let least_shared = self
            .least_shared
            .map_or(host.shared, |it| it.min(host.shared));
        self.least_shared = Some(least_shared);
        let supply = |pool, left| Supply {
            pool,
            left,
            threshold: 0,
            holdings: Vec::new(),
        };
        let mut supplies = vec![supply(Pool::HostMemory, host.available)];
        let stages = flow.stages();
        (self.bounds).retain(|process, _| stages.iter().any(|it| it.process == *process));
        for stage in stages {
            let holdings = holdings(stage, host.shared - least_shared);
            let bounds = self.bounds.entry(stage.process).or_insert_with(|| {
                let found = cgroups.bounds(stage.process);
                let warn = |error: &_| warn_if_hidden(Harm::Memory, stage.process, error);
                found.inspect_err(warn).unwrap_or_default()
            });
            supplies[0].holdings.extend(&holdings);
            for bound in bounds {
                let pool = Pool::Cgroup(bound.cgroup.clone());
                if !supplies.iter().any(|it| it.pool == pool) {
                    supplies.extend(
                        bound
                            .left(host.free_swap)
                            .map(|it| supply(pool.clone(), it)),
                    );
                }
                let known = supplies.iter_mut().filter(|it| it.pool == pool);
                known.for_each(|it| it.holdings.extend(&holdings));
            }
        }
        supplies
    }
}

/// `shared` is how much more the host has in tmpfs than when the stream began.
fn holdings(stage: &Stage, shared: u64) -> Vec<Holding> {
    let holding = |role, intake, size| Holding {
        role,
        process: stage.process.0,
        intake,
        size,
    };
    let role = match stage.is_ancestor {
        _ if stage.is_reader() => Role::Reader,
        true => Role::Harness,
        false => Role::Stage,
    };
    let process = (stage.process.status()).map(|it| holding(role, stage.keepable, size_in(&it)));
    // A file that grows while nothing is sent to a disk is in memory, under an overlay too.
    let grown: u64 = stage.stores().iter().map(|it| it.grown).sum();
    let in_files = Size {
        now: grown.saturating_sub(stage.flushed).min(shared),
        ..Size::default()
    };
    let files = stage.stores().iter().map(|it| it.written).sum();
    let others = [
        stage.for_its_place(holding(Role::Files, files, in_files)),
        stage.for_its_place(holding(Role::Unseen, stage.unseen, Size::default())),
    ];
    let others = others.into_iter().filter(|it| it.intake != 0);
    process.into_iter().chain(others).collect()
}

fn size_in(status: &Fields) -> Size {
    let bytes = |name| status.first::<u64>(name).unwrap_or(0) << 10;
    let now = status.private_bytes() + bytes("RssShmem");
    Size {
        now,
        peak: now + bytes("VmHWM").saturating_sub(bytes("VmRSS")),
        allocated: bytes("VmData"),
    }
}

impl Stage {
    /// Readers may take turns on one descriptor, and write to the same place.
    pub(super) fn for_its_place(&self, holding: Holding) -> Holding {
        Holding {
            process: if self.is_reader() { 0 } else { holding.process },
            ..holding
        }
    }
}
