//! Finds and signals a process's ancestors and descendants. A subreaper keeps all its
//! descendants, whatever sessions or process groups they create.

use std::{collections::HashMap, fs::File, iter};

use procfs::{
    FromRead, ProcResult,
    process::{self, Process, Stat},
};
use rustix::{
    io::Errno,
    process::{Pid, Signal, kill_process, pidfd_send_signal},
};

/// If a pid is reused while we follow a chain of parents, the chain could loop.
const MAX_DEPTH: usize = 1024;

/// Every process, by its parent's pid. Pids are in `/proc`'s namespace, which may not be ours.
pub struct ProcessTree(HashMap<i32, Vec<Stat>>);

impl ProcessTree {
    pub fn scan() -> ProcResult<Self> {
        let mut children = HashMap::<_, Vec<_>>::new();
        for stat in process::all_processes()?.flatten().flat_map(|it| it.stat()) {
            children.entry(stat.ppid).or_default().push(stat);
        }
        Ok(Self(children))
    }

    pub fn children(&self, parent: i32) -> &[Stat] {
        self.0.get(&parent).map_or(&[], Vec::as_slice)
    }

    /// Parents come before their children. An `ancestor` of 0 gives all processes.
    pub fn descendants(&self, ancestor: i32) -> Vec<&Stat> {
        let (mut found, mut parents) = (Vec::new(), vec![ancestor]);
        while let Some(parent) = parents.pop() {
            let generation = self.children(parent).iter().filter(|it| it.pid != ancestor);
            parents.extend(generation.clone().map(|it| it.pid));
            found.extend(generation);
        }
        found
    }
}

/// `None` once the process has exited, even if it has not been reaped.
pub fn live_stat(pid: i32) -> Option<Stat> {
    let line = crate::file::read_proc(format!("/proc/{pid}/stat")).ok()?;
    let stat = Stat::from_read(&*line).ok()?;
    (stat.state != 'Z' || stat.num_threads > 1).then_some(stat)
}

/// Like [`live_stat`], but also `None` if the pid now belongs to a process with another start time.
pub fn stat_of(pid: i32, started: u64) -> Option<Stat> {
    live_stat(pid).filter(|stat| stat.starttime == started)
}

/// Nearest first.
pub fn ancestors(pid: i32) -> impl Iterator<Item = Stat> {
    let lineage = iter::successors(live_stat(pid), |child| live_stat(child.ppid));
    lineage.skip(1).take(MAX_DEPTH)
}

/// The children of a process's first thread, oldest first. Empty without `CONFIG_PROC_CHILDREN`.
pub fn children(pid: u32) -> Vec<u32> {
    let task = Process::new(pid.cast_signed()).and_then(|it| it.task_main_thread());
    task.and_then(|it| it.children()).unwrap_or_default()
}

pub fn signal_descendants(signal: Signal) {
    let (Ok(tree), Ok(myself)) = (ProcessTree::scan(), Process::myself()) else {
        return tracing::error!("cannot stop the command's descendants: /proc is not readable");
    };
    for descendant in tree.descendants(myself.pid) {
        send_signal(descendant.pid, descendant.starttime, signal);
    }
}

/// Signals and continues a process, unless its pid now belongs to one with another start time.
pub fn send_signal(pid: i32, started: u64, signal: Signal) -> Option<()> {
    let handle = File::open(format!("/proc/{pid}")).ok()?;
    // The handle stays bound to one process, so checking its start time now leaves no race.
    stat_of(pid, started)?;
    let send = |signal| match pidfd_send_signal(&handle, signal) {
        // Before Linux 5.1, and where an old seccomp profile forbids what it does not know.
        Err(Errno::NOSYS | Errno::PERM) => kill_process(Pid::from_raw(pid)?, signal).ok(),
        outcome => outcome.ok(),
    };
    send(signal)?;
    let _ = send(Signal::CONT);
    Some(())
}
