//! Ancestors and descendants. A process that adopts orphans keeps all its
//! descendants, whatever sessions or groups they have made.

use std::{collections::HashMap, fs::File, iter};

use procfs::{
    FromRead, ProcResult,
    process::{self, Process, Stat},
};
use rustix::{
    io::Errno,
    process::{Pid, Signal, kill_process, pidfd_send_signal},
};

/// Ids that are reused while a line of ancestors is followed could make it a circle.
const MAX_DEPTH: usize = 1024;

/// Every process, by its parent. `/proc` may belong to an outer pid namespace, so the ids are good only within it.
pub struct Tree(HashMap<i32, Vec<Stat>>);

impl Tree {
    pub fn now() -> ProcResult<Self> {
        let mut children = HashMap::<_, Vec<_>>::new();
        for stat in process::all_processes()?.flatten().flat_map(|it| it.stat()) {
            children.entry(stat.ppid).or_default().push(stat);
        }
        Ok(Self(children))
    }

    pub fn children(&self, parent: i32) -> &[Stat] {
        self.0.get(&parent).map_or(&[], Vec::as_slice)
    }

    /// Parents first. Those of 0 are all processes.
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

/// `None` once it has ended, even if it has not been reaped.
pub fn living(pid: i32) -> Option<Stat> {
    let line = crate::file::read_generated(format!("/proc/{pid}/stat")).ok()?;
    let stat = Stat::from_read(&*line).ok()?;
    (stat.state != 'Z' || stat.num_threads > 1).then_some(stat)
}

/// Nearest first.
pub fn ancestors(pid: i32) -> impl Iterator<Item = Stat> {
    let lineage = iter::successors(living(pid), |child| living(child.ppid));
    lineage.skip(1).take(MAX_DEPTH)
}

pub fn signal_descendants(signal: Signal) {
    let (Ok(tree), Ok(myself)) = (Tree::now(), Process::myself()) else {
        return tracing::error!("cannot stop the command's descendants: /proc is not readable");
    };
    for descendant in tree.descendants(myself.pid) {
        send(descendant.pid, descendant.starttime, signal);
    }
}

/// Signals a process, unless its id has passed to one that started at another time.
pub fn send(pid: i32, started: u64, signal: Signal) -> Option<()> {
    let handle = File::open(format!("/proc/{pid}")).ok()?;
    // The handle pins one process. This shows that it is the one that was listed.
    living(pid).filter(|stat| stat.starttime == started)?;
    let send = |signal| match pidfd_send_signal(&handle, signal) {
        // Before Linux 5.1, and where an old seccomp profile forbids what it does not know.
        Err(Errno::NOSYS | Errno::PERM) => kill_process(Pid::from_raw(pid)?, signal).ok(),
        outcome => outcome.ok(),
    };
    send(signal)?;
    send(Signal::CONT)
}
