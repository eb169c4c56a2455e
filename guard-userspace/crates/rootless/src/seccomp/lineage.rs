//! What a process has inherited, where that differs from what the command started with.
//!
//! The supervisor sees no `fork`, so it needs a mark that the kernel hands down
//! through `fork` and `exec`. It uses the limit on file locks, which has had no
//! effect since Linux 2.4: each lineage is one enormous value of that limit.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex},
};

use guard_linux::{mark::lock_limit, thread::Thread};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::listener::{Answer, Trap};
use crate::common::{Run, lock};

pub const CARRIER: i32 = libc::RLIMIT_LOCKS as i32;
const FIRST_MARK: u64 = 1 << 62;

#[derive(Clone, Default, PartialEq)]
pub struct Lineage {
    /// Outermost first.
    pub runs: Vec<Arc<Run>>,
    /// The keys of the selected programs that it has run.
    pub executables: Vec<u64>,
    /// It may be in a Landlock domain, whose rules nobody else can see.
    pub is_landlocked: bool,
    pub is_probe: bool,
}

pub struct Lineages {
    /// The limit that the command starts with.
    unmarked: u64,
    table: Mutex<Table>,
}

struct Table {
    first: Arc<Lineage>,
    marked: BTreeMap<u64, Arc<Lineage>>,
    /// For a process whose mark is unreadable, or whose run has ended.
    unknown: Arc<Lineage>,
    /// Marks only fall, since raising a limit takes privilege.
    lowest: u64,
}

impl Lineages {
    pub fn new(run: Arc<Run>) -> io::Result<Self> {
        let unmarked = mark_of(Thread(0))?;
        let first = Arc::new(Lineage {
            runs: vec![run],
            ..Lineage::default()
        });
        let table = Table {
            unknown: Arc::clone(&first),
            first,
            marked: BTreeMap::new(),
            lowest: unmarked.min(FIRST_MARK),
        };
        Ok(Self {
            unmarked,
            table: Mutex::new(table),
        })
    }

    pub fn of(&self, thread: Thread) -> Arc<Lineage> {
        let (mark, table) = (mark_of(thread).ok(), lock(&self.table));
        Arc::clone(match mark {
            Some(mark) if mark == self.unmarked => &table.first,
            mark => mark
                .and_then(|mark| table.marked.get(&mark))
                .unwrap_or(&table.unknown),
        })
    }

    /// Changes the lineage of the caller's process, and so of its children to come.
    pub fn amend(&self, trap: &Trap, change: impl FnOnce(&mut Lineage)) -> io::Result<()> {
        let (old_mark, old) = (mark_of(trap.thread)?, self.of(trap.thread));
        let mut lineage = Lineage::clone(&old);
        change(&mut lineage);
        if lineage == *old || !trap.is_waiting() {
            return Ok(());
        }
        let mut table = lock(&self.table);
        let known = table
            .marked
            .range(..old_mark)
            .find(|(_, known)| ***known == lineage);
        let mark = match known {
            Some((&mark, _)) => mark,
            None => {
                let mark = table
                    .lowest
                    .checked_sub(1)
                    .ok_or_else(|| io::Error::other("`ulimit -x` is too low"))?;
                table.lowest = mark;
                table.marked.insert(mark, Arc::new(lineage));
                mark
            }
        };
        let limit = Rlimit {
            current: Some(mark),
            maximum: Some(mark),
        };
        prlimit(Pid::from_raw(trap.thread.0 as i32), Resource::Locks, limit)?;
        Ok(())
    }

    /// Notes that the caller is entering a Landlock domain. If it cannot be marked, anyone may be in it.
    pub fn note_landlock(&self, trap: &Trap) {
        let is_marked = self
            .amend(trap, |lineage| lineage.is_landlocked = true)
            .is_ok();
        let Table {
            first,
            marked,
            unknown,
            ..
        } = &mut *lock(&self.table);
        let others = marked.values_mut().chain([first]).filter(|_| !is_marked);
        for lineage in others.chain([unknown]) {
            Arc::make_mut(lineage).is_landlocked = true;
        }
    }

    /// Answers a call that sets the limit, as `su` does, so that no mark is lost.
    pub fn keep_mark(&self, trap: &Trap, wants_old_limit: bool) -> Answer {
        let is_marked =
            mark_of(trap.thread).is_ok_and(|mark| lock(&self.table).marked.contains_key(&mark));
        match (is_marked, wants_old_limit) {
            (false, _) => Answer::Proceed,
            (true, false) => Answer::Succeed,
            (true, true) => Answer::Fail(libc::EPERM),
        }
    }

    /// Drops the lineages of a nested run that has ended.
    pub fn forget(&self, run: &Arc<Run>) {
        lock(&self.table)
            .marked
            .retain(|_, lineage| !lineage.runs.contains(run));
    }
}

fn mark_of(thread: Thread) -> io::Result<u64> {
    Ok(lock_limit(thread.0.cast_signed())?.rlim_max)
}
