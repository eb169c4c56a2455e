//! Accounts for every finding exactly once: as a record, as a repeat under a
//! fold key, or as lost.

mod describe;
mod task_env;

use core::cell::Cell;

use aya_ebpf::{bindings::BPF_NOEXIST, helpers::bpf_get_current_uid_gid};
use aya_log_ebpf::debug;
use guard_common::{
    abi::{
        control::Control,
        record::{FoldKey, RING_BYTES, Record, Total, WINDOW_SHIFT},
    },
    decision::Decision,
    limits::usage::Kind,
    matcher::{flag, identity::PathRoot, policy_set::PROBE_POLICY, search::ReachedEntry},
};

use crate::{
    kernel::{self, File, Task, layout, ownership},
    state::{
        files,
        maps::{self, FOLDS, RECORDS},
        runs,
        table::LoadedTable,
    },
};

#[inline(always)]
pub fn finding(table: LoadedTable, file: File, root: u64, decision: Decision) {
    if rg_latch(table.slot, file.0, decision.0) != 0 {
        // Looked up first, since the search would not fit on the stack below `rg_report`.
        let task_env = decision.reached().task_env(&table);
        rg_report(
            table.slot,
            file.0,
            root,
            decision.0,
            task_env::find(table, task_env),
        );
    }
}

/// Reports a fork that found the run's quota of threads used up.
#[inline(always)]
pub fn no_room_for_thread(policy: u32, enforced: bool) {
    let Some(table) = LoadedTable::in_force() else {
        return;
    };
    let task_env_address =
        task_env::find(table, ReachedEntry { entry: 0, policy }.task_env(&table));
    rg_report_thread(table.slot, policy.into(), enforced.into(), task_env_address);
}

#[inline(always)]
pub fn total(total: &Total) {
    if !is_ring_nearly_full() {
        let _ = RECORDS.output_untyped::<Total>(total, 0);
    }
}

/// Keeps the file tripped. Returns 0 if the finding is not to be counted: it is the self-test's, or
/// an audit finding that was already reported for this open file.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_latch(slot: u64, file: u64, decision: u64) -> u64 {
    let Some(table) = LoadedTable::in_slot(slot) else {
        return 0;
    };
    let (file, decision) = (File(file), Decision(decision));
    if decision.reached().policy == PROBE_POLICY {
        maps::set_control(Control::TestedInstance, layout!(instance));
        return 0;
    }
    match files::get(file) {
        Some(open) => decision.note(&table, open, file.position()).into(),
        None => 1,
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_report(
    slot: u64,
    file: u64,
    root: u64,
    decision: u64,
    task_env_address: u64,
) -> u64 {
    let Some(table) = LoadedTable::in_slot(slot) else {
        return 0;
    };
    let (file, decision) = (File(file), Decision(decision));
    let reached = decision.reached();
    let ids = (reached.policy_id(&table), reached.rule_id(&table));
    let mut key = fold_key(table, ids, decision.flags(&table));
    if !decision.is_enforced() {
        key.file = file.inode();
    }
    if needs_record(&mut key) {
        write_record(
            &mut key,
            file,
            root,
            reached.limit(&table),
            task_env_address,
        );
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_report_thread(
    slot: u64,
    policy: u64,
    enforced: u64,
    task_env_address: u64,
) -> u64 {
    let Some(table) = LoadedTable::in_slot(slot) else {
        return 0;
    };
    let reached = ReachedEntry {
        entry: 0,
        policy: policy as u32,
    };
    let mode = if enforced != 0 { flag::ENFORCED } else { 0 };
    let flags = Kind::Bytes as u32 | flag::TABLE_FULL | flag::THREAD | mode;
    let mut key = fold_key(table, (reached.policy_id(&table), 0), flags);
    if needs_record(&mut key) {
        write_record(
            &mut key,
            File(0),
            PathRoot::Device as u64,
            0,
            task_env_address,
        );
    }
    0
}

/// Counts a finding of the current thread, and returns its key.
#[inline(always)]
fn fold_key(table: LoadedTable, (policy_id, rule_id): (u32, u32), flags: u32) -> FoldKey {
    maps::count(if flags & flag::ENFORCED != 0 {
        Control::Refused
    } else {
        Control::Audited
    });
    FoldKey {
        window: kernel::now_ns() >> WINDOW_SHIFT,
        run: runs::current(table),
        cgroup: Task::current_cgroup_id(),
        uid: u64::from(bpf_get_current_uid_gid() as u32),
        file: 0,
        policy_id,
        rule_id,
        process: Task::current().process(),
        flags,
    }
}

#[inline(always)]
fn write_record(key: &mut FoldKey, file: File, root: u64, limit: u64, task_env_address: u64) {
    let now = kernel::now_ns();
    let awaited_by = if flag::awaits_total(key.flags) {
        now
    } else {
        0
    };
    let bytes = rg_bytes_so_far(file.0, awaited_by);
    if ownership::is_own(file, root) {
        key.flags |= flag::OWN;
    }
    let Some(mut slot) = RECORDS.reserve(0) else {
        maps::count(Control::Lost);
        debug!(&(), "the ring is full");
        return;
    };
    // SAFETY: a record is plain integers, and ring memory is always initialised.
    let record: &mut Record = unsafe { slot.assume_init_mut() };
    (record.key, record.time_ns, record.limit, record.bytes) = (*key, now, limit, bytes);
    describe::describe(record, file, root, task_env_address);
    describe::copy_measurement(record, file);
    slot.submit(0);
}

/// The file's byte count. Unless `record` is 0, the file's total will refer to the record of that
/// time.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_bytes_so_far(file: u64, record: u64) -> u64 {
    let Some(open) = files::get(File(file)) else {
        return 0;
    };
    if record != 0 {
        open.total_for.set(record);
    }
    open.bytes.get()
}

/// False when the finding has been counted without a record.
#[inline(always)]
fn needs_record(key: &mut FoldKey) -> bool {
    if count_repeat(key) {
        return false;
    }
    let is_nearly_full = is_ring_nearly_full();
    if is_nearly_full {
        // The ring is nearly full. Allow one record for each run, rule and window, so that a flood
        // hides no other run and no other rule.
        (key.cgroup, key.uid, key.file, key.process) = (0, 0, 0, 0);
    } else if flag::awaits_total(key.flags) {
        // Each audited cap needs a record of its own, for its total to refer to.
        return true;
    }
    if FOLDS
        .insert(&*key, Cell::new(0), BPF_NOEXIST.into())
        .is_ok()
    {
        return true;
    }
    if count_repeat(key) {
        return false;
    }
    if is_nearly_full {
        maps::count(Control::Lost);
    }
    !is_nearly_full
}

#[inline(always)]
fn count_repeat(key: &FoldKey) -> bool {
    maps::fold(key)
        .map(|repeats| maps::add(repeats, 1))
        .is_some()
}

#[inline(always)]
fn is_ring_nearly_full() -> bool {
    maps::unread_bytes(&RECORDS) > RING_BYTES as u64 * 3 / 4
}
