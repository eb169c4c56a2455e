//! Finds out what guards one process: the running guard, and each stand-alone `exec` around it.

use anyhow::{Result, bail};
use guard_control::{
    client::Client,
    protocol::{Reply, Request},
    run_socket::Exec,
    status::{Status, Target, WorkloadStatus},
};
use guard_error::Failure;
use guard_linux::{tree, tree::Tree};
use procfs::process::Stat;

pub fn process(pid: u32) -> Result<Stat, Failure> {
    pid.try_into().ok().and_then(tree::living).ok_or_else(|| {
        Failure::new(
            "status.no-such-process",
            format_args!("there is no such process as {pid}"),
            "check the pid; `readguard ps` lists what is guarded",
        )
    })
}

/// The process itself, unless it is a `readguard exec`, which stands for its command.
pub fn reader_behind(pid: u32) -> Result<u32> {
    let process = process(pid)?;
    let tree = Tree::now()?;
    let command = match tree.children(process.pid) {
        [keeper] if is_fork_of(keeper, &process) && Exec::kept_by(keeper).is_some() => {
            command_of(keeper, &tree)
        }
        _ => None,
    };
    Ok(command.map_or(pid, |it| it.pid.cast_unsigned()))
}

/// A keeper that has outlived its front may be the only child of any process.
fn is_fork_of(child: &Stat, parent: &Stat) -> bool {
    child.comm == parent.comm
}

/// Once the command has ended, the oldest of what it has left behind.
pub fn command_of<'a>(keeper: &Stat, tree: &'a Tree) -> Option<&'a Stat> {
    (tree.children(keeper.pid).iter()).min_by_key(|it| (it.starttime, it.pid))
}

pub fn status(guard: &mut Client, target: Option<Target>) -> Result<Box<Status>> {
    guard.send(&Request::Status(target));
    match guard.receive()? {
        Reply::Status(status) => Ok(status),
        _ => bail!("the guard gave no status"),
    }
}

/// What the guard, if there is one, and the stand-alone runs do to a process.
pub fn workload(pid: u32, guard: Option<&mut Client>) -> Result<WorkloadStatus> {
    let status = guard
        .map(|guard| status(guard, Some(Target::Pid(pid))))
        .transpose()?;
    let mut workload = status.and_then(|it| it.workload).unwrap_or_default();
    add_execs(&mut workload, pid);
    Ok(workload)
}

/// Adds what the stand-alone runs around a process do to it.
pub fn add_execs(workload: &mut WorkloadStatus, pid: u32) {
    for Exec { status, .. } in Exec::around(pid.cast_signed()) {
        let add = |all: &mut Vec<String>, names: &[String]| {
            for name in names
                .iter()
                .filter(|it| !status.with_exclusions.contains(it))
            {
                if !all.contains(name) {
                    all.push(name.clone());
                }
            }
        };
        add(&mut workload.enforced, &status.enforced);
        add(&mut workload.audited, &status.audited);
        workload.running = Some(true);
        workload.execs.push(status);
    }
}

/// Refuses to call a process unguarded when an `exec` that cannot be asked may guard it.
pub fn check_visible(pid: u32) -> Result<(), Failure> {
    if !Exec::may_be_hidden_around(pid.cast_signed()) {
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
