//! Where a run's processes come from.

use guard_linux::{mark::Mark, thread::Thread};
use procfs::process::Stat;

pub enum Root {
    /// They descend from this process, which adopts their orphans.
    Descendants,
    /// They descend from another. Its orphans leave the tree, so all carry our mark.
    Attached {
        pid: u32,
        started: u64,
        mark: Mark,
        /// That of an earlier watcher of the same process, which only audits.
        replaces: Option<Mark>,
    },
}

impl Root {
    /// Whether a process is in the run, though its parent is not.
    pub fn has(&self, process: &Stat) -> bool {
        match *self {
            Self::Descendants => process.ppid.cast_unsigned() == std::process::id(),
            Self::Attached { mark, .. } => {
                self.is_first(process, false) || Mark::on(process.pid) == Some(mark)
            }
        }
    }

    /// Whether a member is the command, or the process that was attached to.
    pub fn is_first(&self, member: &Stat, is_first_found: bool) -> bool {
        match *self {
            Self::Descendants => is_first_found,
            Self::Attached { pid, started, .. } => {
                (member.pid.cast_unsigned(), member.starttime) == (pid, started)
            }
        }
    }

    pub fn enrol(&self, member: &Stat) {
        // A process that a nearer watcher has marked keeps that mark.
        if let Self::Attached { mark, replaces, .. } = *self
            && Mark::on(member.pid)
                .is_none_or(|its| Some(its) == replaces || its != mark && its.watcher().is_none())
        {
            let _ = mark.put_on(member.pid);
        }
    }

    /// The devices on the stdio that the run is given.
    pub fn inherited_devices(&self) -> Vec<u64> {
        let giver = Thread(match self {
            Self::Descendants => std::process::id(),
            Self::Attached { pid, .. } => *pid,
        });
        let stdio = ["fd/0", "fd/1", "fd/2"]
            .into_iter()
            .flat_map(|link| giver.stat(link));
        stdio.map(|it| it.st_rdev).collect()
    }
}
