//! Accounts for every finding exactly once: as a record, as a repeat under a
//! fold key, or as lost.

mod describe;

use core::cell::Cell;

use aya_ebpf::{
    bindings::{BPF_NOEXIST, BPF_RB_AVAIL_DATA},
    helpers::bpf_get_current_uid_gid,
};
use aya_log_ebpf::debug;
use guard_common::{
    abi::{
        control::Control,
        record::{FoldKey, RING_BYTES, Record, Total, WINDOW_SHIFT, flag},
    },
    limits::{
        decision::Decision,
        verdict::{Finding, Kind},
    },
    matcher::{identity::Root, subject::PROBE_POLICY},
};

use crate::{
    kernel::{self, File, Task, layout},
    maps::{self, FOLDS, RECORDS},
    matcher, meter, subject,
    table::Policies,
    task_env,
};

#[inline(always)]
pub fn finding(table: Policies, file: File, root: u64, decision: Decision) {
    if rg_note(table.slot, file.0, decision.0) != 0 {
        // Looked up first, as its frames and those of the report would not fit together.
        let task_env = decision.finding().task_env(&table);
        rg_report(
            table.slot,
            file.0,
            root,
            decision.0,
            task_env::find(table, task_env),
        );
    }
}

/// Reports a new thread for which the current one's run had no room.
#[inline(always)]
pub fn no_room_for_thread(policy: u32, enforced: bool) {
    let Some(table) = Policies::in_force() else {
        return;
    };
    let task_value = task_env::find(table, Finding { entry: 0, policy }.task_env(&table));
    rg_report_thread(table.slot, policy.into(), enforced.into(), task_value);
}

#[inline(always)]
pub fn total(total: &Total) {
    if !is_crowded() {
        let _ = RECORDS.output_untyped::<Total>(total, 0);
    }
}

/// Latches the file, and returns 0 if the finding is not to be counted: it is
/// the probe's, or an audit finding that this open file has had before.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_note(slot: u64, file: u64, decision: u64) -> u64 {
    let Some(table) = Policies::in_slot(slot) else {
        return 0;
    };
    let (file, decision) = (File(file), Decision(decision));
    if decision.finding().policy == PROBE_POLICY {
        maps::set_control(Control::Prover, layout!(instance));
        return 0;
    }
    match meter::of(file) {
        Some(open) => decision.note(&table, open, file.position()).into(),
        None => 1,
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_report(slot: u64, file: u64, root: u64, decision: u64, task_value: u64) -> u64 {
    let Some(table) = Policies::in_slot(slot) else {
        return 0;
    };
    let (file, decision) = (File(file), Decision(decision));
    let finding = decision.finding();
    let ids = (finding.policy_id(&table), finding.rule_id(&table));
    let mut key = fold_key(table, ids, decision.flags(&table));
    if !decision.is_enforced() {
        key.file = file.inode();
    }
    if needs_record(&mut key) {
        write_record(&mut key, file, root, finding.limit(&table), task_value);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_report_thread(slot: u64, policy: u64, enforced: u64, task_value: u64) -> u64 {
    let Some(table) = Policies::in_slot(slot) else {
        return 0;
    };
    let finding = Finding {
        entry: 0,
        policy: policy as u32,
    };
    let mode = if enforced != 0 { flag::ENFORCED } else { 0 };
    let flags = Kind::Bytes as u32 | flag::TABLE_FULL | flag::THREAD | mode;
    let mut key = fold_key(table, (finding.policy_id(&table), 0), flags);
    if needs_record(&mut key) {
        write_record(&mut key, File(0), Root::Device as u64, 0, task_value);
    }
    0
}

/// Counts a finding of the current thread, and returns its key.
#[inline(always)]
fn fold_key(table: Policies, (policy_id, rule_id): (u32, u32), flags: u32) -> FoldKey {
    maps::count(if flags & flag::ENFORCED != 0 {
        Control::Refused
    } else {
        Control::Audited
    });
    FoldKey {
        window: kernel::now_ns() >> WINDOW_SHIFT,
        run: subject::current_run(table),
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
fn write_record(key: &mut FoldKey, file: File, root: u64, limit: u64, task_value: u64) {
    let now = kernel::now_ns();
    let awaited_by = if flag::awaits_total(key.flags) {
        now
    } else {
        0
    };
    let bytes = rg_bytes_so_far(file.0, awaited_by);
    if matcher::is_own(file, root) {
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
    describe::describe(record, file, root, task_value);
    describe::copy_gauge(record, file);
    slot.submit(0);
}

/// Also ties the file's total, unless `record` is 0, to the record of that time.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_bytes_so_far(file: u64, record: u64) -> u64 {
    let Some(open) = meter::of(File(file)) else {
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
    let crowded = is_crowded();
    if crowded {
        // The rest of the ring is rationed to one record for each run, rule and
        // window, so a flood hides no other run and no other rule.
        (key.cgroup, key.uid, key.file, key.process) = (0, 0, 0, 0);
    } else if flag::awaits_total(key.flags) {
        // Each audited cap has a total to come, which needs a record of its own.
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
    if crowded {
        maps::count(Control::Lost);
    }
    !crowded
}

#[inline(always)]
fn count_repeat(key: &FoldKey) -> bool {
    maps::fold(key)
        .map(|repeats| maps::add(repeats, 1))
        .is_some()
}

#[inline(always)]
fn is_crowded() -> bool {
    let ring = core::ptr::from_ref(&RECORDS).cast_mut().cast();
    // SAFETY: the argument is a ring buffer map.
    let waiting =
        unsafe { aya_ebpf::helpers::generated::bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA.into()) };
    waiting > RING_BYTES as u64 * 3 / 4
}
