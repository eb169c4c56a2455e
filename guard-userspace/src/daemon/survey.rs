//! Asks the kernel who is selected. It visits every thread, so it runs beside the loop.

use anyhow::Result;
use guard_bpf::Census;
use guard_common::{
    abi::record::CensusRow,
    matcher::subject::{PolicySet, Subject},
};
use guard_containers::workloads::{Sandbox, cgroups, no_cgroup};
use guard_control::{runs::Members, status::Target};
use guard_error::Failure;
use guard_linux::{pid_namespace, thread::Thread, tree};
use indexmap::IndexMap;

use super::{memory_limit, sources::Sources};

/// Whom to look at closely.
pub enum Focus {
    Nobody,
    /// Every run that this user may know of.
    RunsSeenBy(u32),
    /// As the pid namespace of the process `asker` numbers it.
    Process {
        pid: u32,
        asker: i32,
    },
    Cgroup(u64),
    NotRunning,
}

#[derive(Default)]
pub struct Survey {
    pub processes: Vec<CensusRow>,
    pub focus: Option<Focused>,
    /// Each with its oldest process.
    pub runs: Vec<(CensusRow, Members)>,
}

/// What holds for all the processes in focus.
#[derive(Clone, Copy)]
pub struct Focused {
    pub is_running: bool,
    pub subject: Subject,
    /// Their lowest, if each has one.
    pub memory_limit: Option<u64>,
}

impl Focus {
    pub fn on(target: &Target, asker: i32, sources: &Sources) -> Result<Self, Failure> {
        let (name, found) = match target {
            &Target::Pid(pid) => return Ok(Self::Process { pid, asker }),
            Target::Container(name) => (name, sources.registry.find_container(name)),
            Target::Pod(name) => (name, sources.registry.find_pod(name)),
        };
        let coverage = found.ok_or_else(|| unknown(name, &sources.awaited()))?;
        let key = coverage
            .workload
            .key()
            .filter(|_| coverage.workload.running);
        coverage
            .obstacle
            .map_or(Ok(key.map_or(Self::NotRunning, Self::Cgroup)), Err)
    }
}

fn unknown(name: &str, awaited: &[&str]) -> Failure {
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

impl Survey {
    pub fn take(census: &Census, focus: Focus) -> Result<Self> {
        let (pids, processes) = match focus {
            Focus::Nobody | Focus::RunsSeenBy(_) => {
                let processes = census.take()?;
                let runs = match focus {
                    Focus::RunsSeenBy(uid) => runs(&processes, uid),
                    _ => Vec::new(),
                };
                return Ok(Self {
                    processes,
                    focus: None,
                    runs,
                });
            }
            Focus::NotRunning => ([].into(), census.take()?),
            Focus::Process { pid, asker } => {
                let thread = pid_namespace::translate(pid, asker)?;
                let living = thread.filter(|id| tree::living(id.cast_signed()).is_some());
                let process = living.and_then(|id| Thread(id).process().ok());
                (process.into_iter().collect(), census.take()?)
            }
            Focus::Cgroup(key) => {
                let cgroup = cgroups::scan()?.remove(&key).ok_or_else(no_cgroup)?;
                // A workload that has just started has not been examined yet.
                if let Some(sandbox) = Sandbox::in_cgroup(&cgroup, false) {
                    return Err(sandbox.failure().into());
                }
                // A process that starts or ends during the census may be missing from it.
                let (before, processes) = (cgroups::processes(&cgroup)?, census.take()?);
                (&before & &cgroups::processes(&cgroup)?, processes)
            }
        };
        let rows: Vec<_> = (processes.iter())
            .filter(|row| u32::try_from(row.pid).is_ok_and(|pid| pids.contains(&pid)))
            .collect();
        let common = |part: fn(&Subject) -> PolicySet| {
            let sets = rows.iter().map(|row| part(&row.subject));
            let all =
                sets.reduce(|all, set| PolicySet(std::array::from_fn(|at| all.0[at] & set.0[at])));
            all.filter(|_| rows.len() >= pids.len()).unwrap_or_default()
        };
        let subject = Subject {
            selected: common(|subject| subject.selected),
            enforced: common(|subject| subject.enforced),
        };
        let memory_limit = pids
            .iter()
            .map(|&pid| memory_limit::of(pid))
            .min()
            .flatten();
        Ok(Self {
            focus: Some(Focused {
                is_running: !pids.is_empty(),
                subject,
                memory_limit,
            }),
            processes,
            runs: Vec::new(),
        })
    }
}

/// Oldest first. As with events, only root sees other users' processes.
fn runs(processes: &[CensusRow], viewer: u32) -> Vec<(CensusRow, Members)> {
    let visible = processes.iter().filter_map(|row| {
        let stat = tree::living(row.pid.try_into().ok()?)?;
        let uid = Thread(stat.pid.cast_unsigned()).user().ok()?;
        (viewer == 0 || uid == viewer).then_some((stat.starttime, stat.pid, uid, stat.comm, row))
    });
    let mut visible: Vec<_> = visible.collect();
    visible.sort_by_key(|&(started, pid, ..)| (started, pid));
    let mut runs = IndexMap::new();
    for (_, pid, uid, comm, row) in visible {
        let oldest = Members {
            pid: pid.cast_unsigned(),
            uid,
            comm,
            processes: 0,
        };
        runs.entry(row.run).or_insert((*row, oldest)).1.processes += 1;
    }
    runs.into_values().collect()
}
