//! Asks the kernel which policies select each process.
//!
//! A scan visits every thread on the host, so it must not run on the event loop.

use anyhow::Result;
use guard_bpf::KernelScanner;
use guard_common::{
    abi::record::ProcessRow,
    matcher::{policy_set::PolicySet, selection::ApplicablePolicies},
};
use guard_containers::workloads::{Sandbox, cgroups, no_cgroup};
use guard_control::{runs::RunProcesses, status::StatusTarget};
use guard_error::Failure;
use guard_linux::{pid_namespace, thread::Thread, tree};
use indexmap::IndexMap;

use super::sources::Sources;
use crate::memory_limit;

/// What a scan looks up, besides listing the selected processes.
pub enum ScanTarget {
    Nothing,
    /// Every run that this user may know of.
    RunsSeenBy(u32),
    /// `pid` is numbered as in the pid namespace of the process `client`.
    Process {
        pid: u32,
        client: i32,
    },
    Cgroup(u64),
    NotRunning,
}

#[derive(Default)]
pub struct SelectionScan {
    pub processes: Vec<ProcessRow>,
    pub target: Option<TargetState>,
    /// The runs, each with its oldest process.
    pub runs: Vec<(ProcessRow, RunProcesses)>,
}

/// What is true of every one of a target's processes.
#[derive(Clone, Copy)]
pub struct TargetState {
    pub is_running: bool,
    pub policies: ApplicablePolicies,
    /// The lowest of their limits, or `None` if any process has no limit.
    pub memory_limit: Option<u64>,
}

impl ScanTarget {
    pub fn find(target: &StatusTarget, client: i32, sources: &Sources) -> Result<Self, Failure> {
        let (name, found) = match target {
            &StatusTarget::Pid(pid) => return Ok(Self::Process { pid, client }),
            StatusTarget::Container(name) => (name, sources.registry.find_container(name)),
            StatusTarget::Pod(name) => (name, sources.registry.find_pod(name)),
        };
        let coverage = found.ok_or_else(|| unknown_workload(name, &sources.awaited()))?;
        let workload = coverage.workload;
        let key = workload.key().filter(|_| workload.running);
        (coverage.obstacle).map_or(Ok(key.map_or(Self::NotRunning, Self::Cgroup)), Err)
    }
}

fn unknown_workload(name: &str, awaited: &[&str]) -> Failure {
    let (cause, cure) = match awaited {
        [] => (
            format!("this guard knows no `{name}`"),
            "check the name, ask the guard on its node, and start that with `--docker` or `--kubernetes`",
        ),
        _ => (
            format!(
                "there is no telling what `{name}` is while this guard waits for {}",
                awaited.join(", ")
            ),
            "ask about one of its processes, with `--pid`",
        ),
    };
    Failure::new("status.unknown-workload", cause, cure)
}

impl SelectionScan {
    pub fn take(scanner: &KernelScanner, target: ScanTarget) -> Result<Self> {
        let (pids, processes) = match target {
            ScanTarget::Nothing | ScanTarget::RunsSeenBy(_) => {
                let processes = scanner.scan()?;
                let runs = match target {
                    ScanTarget::RunsSeenBy(uid) => runs(&processes, uid),
                    _ => Vec::new(),
                };
                return Ok(Self {
                    processes,
                    target: None,
                    runs,
                });
            }
            ScanTarget::NotRunning => ([].into(), scanner.scan()?),
            ScanTarget::Process { pid, client } => {
                let thread = pid_namespace::translate(pid, client)?;
                let living = thread.filter(|id| tree::live_stat(id.cast_signed()).is_some());
                let process = living.and_then(|id| Thread(id).tgid().ok());
                (process.into_iter().collect(), scanner.scan()?)
            }
            ScanTarget::Cgroup(key) => {
                let cgroup = cgroups::scan()?.remove(&key).ok_or_else(no_cgroup)?;
                // A workload that has just started has not been checked for a sandbox yet.
                if let Some(sandbox) = Sandbox::in_cgroup(&cgroup, false) {
                    return Err(sandbox.failure().into());
                }
                // A process that starts or ends during the scan may be missing from it, so only
                // those that are there both before and after count.
                let (before, processes) = (cgroups::processes(&cgroup)?, scanner.scan()?);
                (&before & &cgroups::processes(&cgroup)?, processes)
            }
        };
        let rows: Vec<_> = (processes.iter())
            .filter(|row| u32::try_from(row.pid).is_ok_and(|pid| pids.contains(&pid)))
            .collect();
        let common = |part: fn(&ApplicablePolicies) -> PolicySet| {
            let sets = rows.iter().map(|row| part(&row.policies));
            let all =
                sets.reduce(|all, set| PolicySet(std::array::from_fn(|at| all.0[at] & set.0[at])));
            all.filter(|_| rows.len() >= pids.len()).unwrap_or_default()
        };
        let limits = pids.iter().map(|&pid| memory_limit::of(pid));
        Ok(Self {
            target: Some(TargetState {
                is_running: !pids.is_empty(),
                policies: ApplicablePolicies {
                    selected: common(|policies| policies.selected),
                    enforced: common(|policies| policies.enforced),
                },
                memory_limit: limits.min().flatten(),
            }),
            processes,
            runs: Vec::new(),
        })
    }
}

/// The runs, oldest first. As with events, only root sees other users' processes.
fn runs(processes: &[ProcessRow], viewer: u32) -> Vec<(ProcessRow, RunProcesses)> {
    let visible = processes.iter().filter_map(|row| {
        let stat = tree::live_stat(row.pid.try_into().ok()?)?;
        let uid = Thread(stat.pid.cast_unsigned()).real_uid().ok()?;
        (viewer == 0 || uid == viewer).then_some((stat.starttime, stat.pid, uid, stat.comm, row))
    });
    let mut visible: Vec<_> = visible.collect();
    visible.sort_by_key(|&(started, pid, ..)| (started, pid));
    let mut runs = IndexMap::new();
    for (_, pid, uid, comm, row) in visible {
        let oldest = RunProcesses {
            pid: pid.cast_unsigned(),
            uid,
            comm,
            processes: 0,
        };
        runs.entry(row.run).or_insert((*row, oldest)).1.processes += 1;
    }
    runs.into_values().collect()
}
