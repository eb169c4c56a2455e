//! Finds out what guards one process: the running guard, and each stand-alone `exec` around it.

use anyhow::{Result, bail};
use guard_control::{
    client::Client,
    protocol::{Reply, Request},
    run_socket::KeeperClient,
    status::{Status, StatusTarget, WorkloadStatus},
};
use guard_error::Failure;
use guard_linux::{tree, tree::ProcessTree};
use procfs::process::Stat;

pub fn process(pid: u32) -> Result<Stat, Failure> {
    pid.try_into()
        .ok()
        .and_then(tree::live_stat)
        .ok_or_else(|| {
            Failure::new(
                "status.no-such-process",
                format_args!("there is no such process as {pid}"),
                "check the pid; `readguard ps` lists what is guarded",
            )
        })
}

/// Returns `pid`, unless that is a `readguard exec`, which stands for its command.
pub fn resolve_exec(pid: u32) -> Result<u32> {
    let process = process(pid)?;
    let tree = ProcessTree::scan()?;
    let command = match tree.children(process.pid) {
        [keeper] if is_fork_of(keeper, &process) && KeeperClient::connect(keeper).is_some() => {
            command_of(keeper, &tree)
        }
        _ => None,
    };
    Ok(command.map_or(pid, |it| it.pid.cast_unsigned()))
}

/// Tells a keeper's own `exec`, which has the same name, from a process that has adopted the keeper.
fn is_fork_of(child: &Stat, parent: &Stat) -> bool {
    child.comm == parent.comm
}

/// A keeper's command, or once that has ended, the oldest process that it has left behind.
pub fn command_of<'a>(keeper: &Stat, tree: &'a ProcessTree) -> Option<&'a Stat> {
    (tree.children(keeper.pid).iter()).min_by_key(|it| (it.starttime, it.pid))
}

pub fn status(guard: &mut Client, target: Option<StatusTarget>) -> Result<Box<Status>> {
    match guard.ask(&Request::Status(target))? {
        Reply::Status(status) => Ok(status),
        _ => bail!("the guard gave no status"),
    }
}

/// The policies that the guard, if there is one, and the stand-alone runs apply to a process.
pub fn workload(pid: u32, guard: Option<&mut Client>) -> Result<WorkloadStatus> {
    let status = guard
        .map(|guard| status(guard, Some(StatusTarget::Pid(pid))))
        .transpose()?;
    let mut workload = status.and_then(|it| it.workload).unwrap_or_default();
    add_stand_alone_runs(&mut workload, pid);
    Ok(workload)
}

/// Adds the stand-alone runs around a process, and those of their policies that are sure to apply
/// to it.
pub fn add_stand_alone_runs(workload: &mut WorkloadStatus, pid: u32) {
    for KeeperClient { status, .. } in KeeperClient::guarding(pid.cast_signed()) {
        let add = |all: &mut Vec<String>, names: &[String]| {
            for name in names {
                if !status.with_exclusions.contains(name) && !all.contains(name) {
                    all.push(name.clone());
                }
            }
        };
        add(&mut workload.enforced, &status.enforced);
        add(&mut workload.audited, &status.audited);
        workload.running = true;
        workload.execs.push(status);
    }
}

/// Fails if an `exec` that cannot be reached may guard the process, which must then not be called
/// unguarded.
pub fn check_visible(pid: u32) -> Result<(), Failure> {
    if !KeeperClient::may_be_hidden_above(pid.cast_signed()) {
        return Ok(());
    }
    Err(Failure::new(
        "status.cannot-tell",
        format_args!(
            "process {pid} is beneath a `readguard` in another network or pid namespace, which cannot be asked from here"
        ),
        "ask from inside its container or namespace",
    ))
}
