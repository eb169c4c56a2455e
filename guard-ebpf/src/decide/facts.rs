//! Supplies [`evaluate`] with the facts about the current thread and one file.

use core::mem::MaybeUninit;

use guard_common::{
    decision::Decision,
    evaluate::{Facts, MatchFacts, ReadFacts, evaluate},
    limits::{
        access::Access,
        open_file::{OpenFile, ReadCall},
    },
    matcher::{
        lookup::PolicyTable,
        selection::PolicyAccumulator,
        table::{extension, file_rules},
    },
};

use super::{call, retention, rules, select, stream, walk};
use crate::{
    kernel::{File, Task},
    state::{cgroup, files, maps, runs, table::LoadedTable},
};

/// The reader's cgroup is not in the cache: it has just been evicted, or the reader has moved.
pub const UNKNOWN_CGROUP: Decision = Decision(u64::MAX);

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rg_evaluate_open(slot: u64, file: u64, root: u64) -> u64 {
    evaluate_current(slot, File(file), root, Access::Open).map_or(0, |decision| decision.0)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rg_evaluate_read(slot: u64, file: u64, root: u64) -> u64 {
    evaluate_current(slot, File(file), root, Access::Read).map_or(0, |decision| decision.0)
}

/// The limit that the current thread has reached on this file, if any.
#[inline(always)]
fn evaluate_current(slot: u64, file: File, root: u64, access: Access) -> Option<Decision> {
    let table = LoadedTable::in_slot(slot)?;
    let mut facts = HookFacts {
        table,
        file,
        root,
        access,
        is_cgroup_unknown: false,
        needs_no_mark: false,
        is_blocking_open: false,
    };
    let decision = evaluate(
        &table,
        &mut facts,
        access,
        select::empty(&mut MaybeUninit::uninit()),
    );
    if facts.is_cgroup_unknown {
        return Some(UNKNOWN_CGROUP);
    }
    // No rule restricts this open, but one may restrict the reads that follow it.
    if facts.is_blocking_open {
        files::get_or_start(table, file, access, true)?.note_blocking_open();
    }
    decision
}

struct HookFacts {
    table: LoadedTable,
    file: File,
    root: u64,
    access: Access,
    is_cgroup_unknown: bool,
    /// Whether a policy selects the reader by its user or its cgroup.
    needs_no_mark: bool,
    /// Whether this is a blocking open that the file's counters have yet to note.
    is_blocking_open: bool,
}

impl MatchFacts for HookFacts {
    #[inline(always)]
    fn select_policies(&mut self, policies: &mut PolicyAccumulator) -> Option<()> {
        let table = self.table;
        select::add_marks(policies, table, Task::current());
        self.needs_no_mark = select::add_user(policies, table, Task::current());
        match cgroup::info(table, Task::current_cgroup_id()) {
            Some(info) => self.needs_no_mark |= select::add_cgroup(policies, table, info),
            None => self.is_cgroup_unknown = table.selects_cgroups(),
        }
        (!self.is_cgroup_unknown).then_some(())
    }

    #[inline(always)]
    fn is_paused(&self) -> bool {
        maps::is_paused()
    }

    #[inline(always)]
    fn file_rules(&mut self) -> u32 {
        let rules;
        (rules, self.is_blocking_open) = rules::of(self.table, self.file, self.root, self.access);
        rules
    }
}

impl Facts for HookFacts {
    #[inline(always)]
    fn meter(&mut self, rules: u32, is_audited: bool) -> Option<impl ReadFacts> {
        let is_blocking_open = core::mem::take(&mut self.is_blocking_open);
        let open = files::get_or_start(self.table, self.file, self.access, is_audited)?;
        if self.needs_no_mark {
            open.cgroup.set(Task::current_cgroup_id());
        }
        if is_blocking_open {
            open.note_blocking_open();
        }
        Some(MeteredRead {
            hook: self,
            rules,
            open,
        })
    }
}

/// A read of a file that has counters.
struct MeteredRead<'facts> {
    hook: &'facts HookFacts,
    rules: u32,
    open: &'static OpenFile,
}

impl ReadFacts for MeteredRead<'_> {
    #[inline(always)]
    fn open_file(&self) -> &OpenFile {
        self.open
    }

    #[inline(always)]
    fn call(&mut self) -> ReadCall {
        let call = call::of(self.hook.file, self.hook.root);
        files::count_by_position(self.hook.file, self.hook.root, call);
        call
    }

    #[inline(always)]
    fn position(&self) -> u64 {
        self.hook.file.position()
    }

    #[inline(always)]
    fn lowest_retained(&self) -> u64 {
        self.hook
            .table
            .word(self.rules + file_rules::LOWEST_RETAINED)
    }

    #[inline(always)]
    fn lowest_walked(&self) -> u64 {
        self.hook.table.lowest(self.rules, extension::LOWEST_WALKED)
    }

    #[inline(always)]
    fn follow_stream(&mut self, call: ReadCall) {
        stream::follow(self.hook.table, self.hook.file, self.rules, call);
    }

    #[inline(always)]
    fn sample_growth(&mut self, limit: u64) {
        if files::is_counting_instance() {
            retention::rg_observe(self.hook.file.0, limit);
        }
    }

    #[inline(always)]
    fn step_walk(&mut self) -> u64 {
        walk::rg_walk(runs::current(self.hook.table), self.hook.file.0)
    }
}
