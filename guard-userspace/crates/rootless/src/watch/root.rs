//! The root of a run's process tree, which decides which processes belong to the run.

use guard_linux::{mark::AttachMark, thread::Thread};
use procfs::process::Stat;

pub enum RunRoot {
    /// For `exec`: the descendants of this process, which is a subreaper and so adopts
    /// their orphans.
    Descendants,
    /// For `attach`: another process and its descendants.
    /// Orphans leave that tree, so all are marked.
    Attached {
        pid: u32,
        started: u64,
        mark: AttachMark,
        /// The mark of an earlier watcher of the same process, which only audits.
        replaces: Option<AttachMark>,
    },
}

impl RunRoot {
    /// Whether a process is in the run even though its parent is not.
    pub fn contains(&self, process: &Stat) -> bool {
        match *self {
            Self::Descendants => process.ppid.cast_unsigned() == std::process::id(),
            Self::Attached { mark, .. } => {
                self.is_first(process, false) || AttachMark::of_process(process.pid) == Some(mark)
            }
        }
    }

    /// Whether a process of the run is the command, or the one that was attached to.
    pub fn is_first(&self, process: &Stat, is_first_found: bool) -> bool {
        match *self {
            Self::Descendants => is_first_found,
            Self::Attached { pid, started, .. } => {
                (process.pid.cast_unsigned(), process.starttime) == (pid, started)
            }
        }
    }

    pub fn mark(&self, process: &Stat) {
        // Another living watcher's mark is kept: that watcher is attached further down the tree.
        if let Self::Attached { mark, replaces, .. } = *self
            && AttachMark::of_process(process.pid)
                .is_none_or(|its| Some(its) == replaces || its != mark && its.watcher().is_none())
        {
            let _ = mark.put_on(process.pid);
        }
    }

    /// The devices on the stdin, stdout and stderr that the run starts with.
    pub fn inherited_devices(&self) -> Vec<u64> {
        let source = Thread(match self {
            Self::Descendants => std::process::id(),
            Self::Attached { pid, .. } => *pid,
        });
        let stdio = ["fd/0", "fd/1", "fd/2"].map(|link| source.stat(link));
        stdio.iter().flatten().map(|it| it.st_rdev).collect()
    }
}
