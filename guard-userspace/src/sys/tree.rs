//! This process's descendants. One that adopts orphans keeps them all, whatever
//! sessions or groups they have made.

use std::{collections::HashMap, fs::File};

use procfs::{
    ProcResult,
    process::{self, Process},
};
use rustix::process::{Signal, pidfd_send_signal};

/// The id and start time of each, parents first. `/proc` may belong to an outer
/// pid namespace, so the ids are good only within it.
pub fn descendants() -> ProcResult<Vec<(i32, u64)>> {
    let mut children = HashMap::<i32, Vec<(i32, u64)>>::new();
    for stat in process::all_processes()?
        .flatten()
        .filter_map(|process| process.stat().ok())
    {
        children
            .entry(stat.ppid)
            .or_default()
            .push((stat.pid, stat.starttime));
    }
    let (mut found, mut parents) = (Vec::new(), vec![Process::myself()?.pid]);
    while let Some(parent) = parents.pop() {
        let generation = children.remove(&parent).unwrap_or_default();
        parents.extend(generation.iter().map(|&(pid, _)| pid));
        found.extend(generation);
    }
    Ok(found)
}

pub fn signal_descendants(signal: Signal) {
    let Ok(descendants) = descendants() else {
        return tracing::error!("cannot stop the command's descendants: /proc is not readable");
    };
    for (pid, started) in descendants {
        send(pid, started, signal);
    }
}

fn send(pid: i32, started: u64, signal: Signal) -> Option<()> {
    let handle = File::open(format!("/proc/{pid}")).ok()?;
    // The handle pins one process. This shows that it is the one that was listed.
    Process::new(pid)
        .ok()?
        .stat()
        .ok()
        .filter(|stat| stat.starttime == started)?;
    pidfd_send_signal(&handle, signal).ok()?;
    pidfd_send_signal(&handle, Signal::CONT).ok()
}
