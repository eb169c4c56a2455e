//! The state that a process passes on to its children: its runs, excluded programs and Landlock.
//!
//! The supervisor does not see `fork`, so it needs a mark that the kernel keeps across `fork` and
//! `exec`. It uses `RLIMIT_LOCKS`, which has had no effect since Linux 2.4: each distinct state
//! gets one enormous value of that limit as its mark.

use std::{
    collections::BTreeMap,
    io,
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
};

use guard_common::limits::access::Blocking;
use guard_linux::{mark::lock_limit, thread::Thread};
use guard_resolve::ResolvedFile;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::listener::{Notification, Response};
use crate::common::{CompiledRun, MatchedRules, lock};

const FIRST_MARK: u64 = 1 << 62;

#[derive(Clone, Default, PartialEq)]
pub struct ProcessState {
    /// Outermost first, and never empty.
    pub runs: Vec<Arc<CompiledRun>>,
    /// The selector keys of the selected programs that it has run.
    pub executables: Vec<u64>,
    /// It may be in a Landlock domain, whose rules no other process can see.
    pub is_landlocked: bool,
    /// For the self-test's process: the run that has the probe's rules.
    pub probe: Option<Arc<CompiledRun>>,
}

impl ProcessState {
    /// Which pseudo-file `thread` has reached by `path`. `None` if none of its runs can match it.
    pub fn identify(
        &self,
        file: &OwnedFd,
        thread: Thread,
        path: &[u8],
    ) -> io::Result<Option<ResolvedFile>> {
        // Every run's table has the probe's rules too.
        let may_match = |root, bit| self.runs.iter().any(|run| run.may_match(root, bit));
        ResolvedFile::of(file, thread, path, self.runs[0].devices(), may_match)
    }

    /// One for each of its runs that denies or caps the file, outermost first.
    pub fn match_rules(
        &self,
        file: &ResolvedFile,
        thread: Thread,
        blocking: Blocking,
    ) -> Vec<MatchedRules> {
        let is_own = || file.belongs_to(thread);
        let match_in = |run: &Arc<CompiledRun>| {
            run.match_rules(file, thread, &self.executables, blocking, is_own)
        };
        // The self-test must not depend on what a policy says about the probe's two files.
        match self.probe.as_ref().and_then(match_in) {
            Some(of_probe) => vec![of_probe],
            None => self.runs.iter().filter_map(match_in).collect(),
        }
    }
}

pub struct ProcessStates {
    /// The limit that the command starts with.
    unmarked: u64,
    probe: Arc<CompiledRun>,
    table: Mutex<StatesByMark>,
}

struct StatesByMark {
    initial: Arc<ProcessState>,
    marked: BTreeMap<u64, Arc<ProcessState>>,
    /// For a process whose mark is unreadable, or whose nested run has ended.
    unknown: Arc<ProcessState>,
    /// Each new mark is lower than the last, since raising a hard limit takes privilege.
    lowest_mark: u64,
}

impl ProcessStates {
    pub fn new(run: Arc<CompiledRun>) -> anyhow::Result<Self> {
        let unmarked = mark_of(Thread(0))?;
        let initial = Arc::new(ProcessState {
            runs: vec![run],
            ..ProcessState::default()
        });
        Ok(Self {
            unmarked,
            probe: Arc::new(CompiledRun::for_probe()?),
            table: Mutex::new(StatesByMark {
                unknown: Arc::clone(&initial),
                initial,
                marked: BTreeMap::new(),
                lowest_mark: unmarked.min(FIRST_MARK),
            }),
        })
    }

    pub fn of(&self, thread: Thread) -> Arc<ProcessState> {
        let (mark, table) = (mark_of(thread), lock(&self.table));
        Arc::clone(match mark {
            Ok(mark) if mark == self.unmarked => &table.initial,
            Ok(mark) => table.marked.get(&mark).unwrap_or(&table.unknown),
            Err(_) => &table.unknown,
        })
    }

    /// Changes the state of the calling process, and so of its future children.
    pub fn update(
        &self,
        call: &Notification,
        edit: impl FnOnce(&mut ProcessState),
    ) -> io::Result<()> {
        let (old_mark, old) = (mark_of(call.thread)?, self.of(call.thread));
        let mut state = ProcessState::clone(&old);
        edit(&mut state);
        if state == *old || !call.is_valid() {
            return Ok(());
        }
        let mut table = lock(&self.table);
        // The policies may have been reloaded since `old` was taken.
        state.runs[0] = Arc::clone(&table.initial.runs[0]);
        let mark = match table.marked.range(..old_mark).find(|it| **it.1 == state) {
            Some((&mark, _)) => mark,
            None => {
                let mark = table.lowest_mark.checked_sub(1);
                let mark = mark.ok_or_else(|| io::Error::other("`ulimit -x` is too low"))?;
                table.lowest_mark = mark;
                table.marked.insert(mark, Arc::new(state));
                mark
            }
        };
        let limit = Rlimit {
            current: Some(mark),
            maximum: Some(mark),
        };
        prlimit(Pid::from_raw(call.thread.0 as i32), Resource::Locks, limit)?;
        Ok(())
    }

    pub fn make_probe(&self, call: &Notification) -> io::Result<()> {
        self.update(call, |state| state.probe = Some(Arc::clone(&self.probe)))
    }

    /// The caller is entering a Landlock domain. If it cannot be marked, it looks like
    /// any other process, so all of them count as landlocked.
    pub fn on_landlock(&self, call: &Notification) -> Response {
        let is_marked = self.update(call, |it| it.is_landlocked = true).is_ok();
        let table = &mut *lock(&self.table);
        let others = table.marked.values_mut().chain([&mut table.initial]);
        for state in others.filter(|_| !is_marked).chain([&mut table.unknown]) {
            Arc::make_mut(state).is_landlocked = true;
        }
        Response::Continue
    }

    /// The caller is setting `RLIMIT_LOCKS`, as `su` does. That must not overwrite a mark.
    pub fn on_setrlimit(&self, call: &Notification, wants_old_limit: bool) -> Response {
        let is_marked =
            mark_of(call.thread).is_ok_and(|mark| lock(&self.table).marked.contains_key(&mark));
        match (is_marked, wants_old_limit) {
            (false, _) => Response::Continue,
            (true, false) => Response::Succeed,
            (true, true) => Response::Fail(libc::EPERM),
        }
    }

    pub fn replace_outermost(&self, run: &Arc<CompiledRun>) {
        let table = &mut *lock(&self.table);
        for state in (table.marked.values_mut()).chain([&mut table.initial, &mut table.unknown]) {
            Arc::make_mut(state).runs[0] = Arc::clone(run);
        }
    }

    /// Drops the states of a nested run that has ended.
    pub fn forget(&self, run: &Arc<CompiledRun>) {
        let marked = &mut lock(&self.table).marked;
        marked.retain(|_, state| !state.runs.contains(run));
    }
}

fn mark_of(thread: Thread) -> io::Result<u64> {
    Ok(lock_limit(thread.0.cast_signed())?.rlim_max)
}
