//! Samples the memory pools that a stream's holders use: the host, and each cgroup with a limit.
//!
//! Holders are the processes and files that the stream's bytes reach. A stage is one such process.

use std::{collections::HashMap, io};

use guard_common::limits::stream::Harm;
use guard_linux::{file, proc_fields::ProcFields, thread::Thread};

use crate::{
    cgroups::{CgroupLimit, MemoryCgroups},
    flow::{Flow, FlowStage},
    judge::{HolderMemory, HolderRole, HolderSample, PoolSample, ResourcePool},
    visibility::warn_if_hidden,
};

/// What `/proc/meminfo` says, in bytes.
pub struct HostMemory {
    pub total: u64,
    /// Swap is not counted, since a host that swaps heavily is already frozen.
    pub available: u64,
    /// In tmpfs and other shared memory.
    shmem: u64,
    pub free_swap: u64,
    /// Written, and not yet on a disk.
    pub dirty: u64,
}

impl HostMemory {
    pub fn read() -> io::Result<Self> {
        let fields = ProcFields(file::read_proc("/proc/meminfo")?);
        let sum = |names: &[&str]| -> u64 { names.iter().filter_map(|it| fields.bytes(it)).sum() };
        Ok(Self {
            total: sum(&["MemTotal"]),
            // Before Linux 3.14, it has to be added up.
            available: (fields.bytes("MemAvailable"))
                .unwrap_or_else(|| sum(&["MemFree", "Active(file)", "Inactive(file)"])),
            shmem: sum(&["Shmem"]),
            free_swap: sum(&["SwapFree"]),
            dirty: sum(&["Dirty", "Writeback"]),
        })
    }
}

/// Samples memory for one stream.
#[derive(Default)]
pub struct MemorySampler {
    /// The cgroup limits that apply to each stage.
    limits: HashMap<Thread, Vec<CgroupLimit>>,
    least_shmem: Option<u64>,
}

impl MemorySampler {
    pub fn sample(
        &mut self,
        flow: &Flow,
        host: &HostMemory,
        cgroups: &MemoryCgroups,
    ) -> Vec<PoolSample> {
        let least_shmem = self.least_shmem.unwrap_or(u64::MAX).min(host.shmem);
        self.least_shmem = Some(least_shmem);
        let sample = |pool, left| PoolSample {
            pool,
            left,
            threshold: 0,
            holders: Vec::new(),
        };
        let mut samples = vec![sample(ResourcePool::HostMemory, host.available)];
        let stages = flow.stages();
        (self.limits).retain(|process, _| stages.iter().any(|it| it.process == *process));
        for stage in stages {
            let holders = holders(stage, host.shmem - least_shmem);
            let limits = self.limits.entry(stage.process).or_insert_with(|| {
                let found = cgroups.limits_of(stage.process);
                let warn = |error: &_| warn_if_hidden(Harm::Memory, stage.process, error);
                found.inspect_err(warn).unwrap_or_default()
            });
            samples[0].holders.extend(&holders);
            for limit in limits {
                let pool = ResourcePool::Cgroup(limit.cgroup.clone());
                if !samples.iter().any(|it| it.pool == pool) {
                    let left = limit.left(host.free_swap);
                    samples.extend(left.map(|it| sample(pool.clone(), it)));
                }
                let known = samples.iter_mut().filter(|it| it.pool == pool);
                known.for_each(|it| it.holders.extend(&holders));
            }
        }
        samples
    }
}

/// The stage's process, its files and the consumer that we cannot find. `new_shmem` is how much
/// the host's shared memory has grown during the stream.
fn holders(stage: &FlowStage, new_shmem: u64) -> Vec<HolderSample> {
    let role = match stage.is_ancestor {
        _ if stage.is_reader() => HolderRole::Reader,
        true => HolderRole::Ancestor,
        false => HolderRole::LaterStage,
    };
    let process = stage.process.status().map(|status| HolderSample {
        role,
        id: stage.process.0,
        intake: stage.keepable,
        size: size_in(&status),
    });
    // A file that grows while nothing is sent to a disk is on a tmpfs, perhaps under an overlay.
    let grown: u64 = stage.filesystems().iter().map(|it| it.grown).sum();
    let in_memory = grown.saturating_sub(stage.to_disk).min(new_shmem);
    let written = stage.filesystems().iter().map(|it| it.written).sum();
    let outputs = [
        HolderSample::output(HolderRole::Files, stage.output_id(), written, in_memory),
        HolderSample::output(HolderRole::Unknown, stage.output_id(), stage.to_unknown, 0),
    ];
    let outputs = outputs.into_iter().filter(|it| it.intake != 0);
    process.into_iter().chain(outputs).collect()
}

fn size_in(status: &ProcFields) -> HolderMemory {
    let bytes = |name| status.bytes(name).unwrap_or(0);
    let now = status.private_bytes() + bytes("RssShmem");
    HolderMemory {
        now,
        peak: now + bytes("VmHWM").saturating_sub(bytes("VmRSS")),
        allocated: bytes("VmData"),
    }
}
