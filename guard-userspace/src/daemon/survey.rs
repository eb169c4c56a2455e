//! Asks the kernel who is selected. It visits every thread, so it runs beside the loop.

use anyhow::Result;
use guard_common::{
    record::CensusRow,
    subject::{PolicySet, Subject},
};

use super::sources::Sources;
use crate::{
    control::status::Target,
    engine::bpf::Census,
    error::Failure,
    sys::pid_namespace,
    workload::{
        containers::{cgroups, no_cgroup},
        memory_limit,
    },
};

/// A [`Target`], as the kernel knows it.
pub enum Focus {
    /// As the pid namespace of the process `asker` numbers it.
    Process {
        pid: u32,
        asker: i32,
    },
    Cgroup(u64),
    NotRunning,
}

pub struct Survey {
    pub processes: Vec<CensusRow>,
    /// What holds for all the processes in focus, and their lowest memory limit if each has one.
    pub focus: Option<(Subject, Option<u64>)>,
}

impl Focus {
    pub fn on(target: &Target, asker: i32, sources: &Sources) -> Result<Self, Failure> {
        let (name, found) = match target {
            &Target::Pid(pid) => return Ok(Self::Process { pid, asker }),
            Target::Container(name) => (name, sources.registry.find_container(name)),
            Target::Pod(name) => (name, sources.registry.find_pod(name)),
        };
        let standing = found.ok_or_else(|| unknown(name, &sources.awaited()))?;
        let key = standing
            .workload
            .key()
            .filter(|_| standing.workload.running);
        standing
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
    pub fn take(census: &Census, focus: Option<Focus>) -> Result<Self> {
        let (pids, processes) = match focus {
            None => {
                return Ok(Self {
                    processes: census.take()?,
                    focus: None,
                });
            }
            Some(Focus::NotRunning) => ([].into(), census.take()?),
            Some(Focus::Process { pid, asker }) => (
                pid_namespace::translate(pid, asker)?.into_iter().collect(),
                census.take()?,
            ),
            Some(Focus::Cgroup(key)) => {
                let cgroup = cgroups::scan()?.remove(&key).ok_or_else(no_cgroup)?;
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
            focus: Some((subject, memory_limit)),
            processes,
        })
    }
}
