//! Accounts for every finding exactly once: as a record, as a repeat under a
//! fold key, or as lost.

mod describe;

use aya_ebpf::{
    bindings::{BPF_NOEXIST, BPF_RB_AVAIL_DATA},
    helpers::bpf_get_current_uid_gid,
};
use aya_log_ebpf::debug;
use guard_common::{
    control::Control,
    decision::Decision,
    record::{FoldKey, RING_BYTES, Record, Total, WINDOW_SHIFT, flag},
    subject::PROBE_POLICY,
};

use crate::{
    kernel::{self, File, Task, layout},
    maps::{self, FOLDS, RECORDS},
    marks, matcher, meter,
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

#[inline(always)]
pub fn total(record_time_ns: u64, bytes: u64) {
    if !is_crowded() {
        let _ = RECORDS.output_untyped::<Total>(
            Total {
                record_time_ns,
                bytes,
            },
            0,
        );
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
        None => decision.is_enforced().into(),
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_report(slot: u64, file: u64, root: u64, decision: u64, task_value: u64) -> u64 {
    let Some(table) = Policies::in_slot(slot) else {
        return 0;
    };
    let (file, decision) = (File(file), Decision(decision));
    let (finding, task, now) = (decision.finding(), Task::current(), kernel::now_ns());
    let enforced = decision.is_enforced();
    maps::count(if enforced {
        Control::Refused
    } else {
        Control::Audited
    });
    let mut key = FoldKey {
        window: now >> WINDOW_SHIFT,
        run: marks::of(task).map_or(0, |marks| marks.run),
        cgroup: Task::current_cgroup_id(),
        uid: u64::from(bpf_get_current_uid_gid() as u32),
        file: if enforced { 0 } else { file.inode() },
        policy_id: finding.policy_id(&table),
        rule_id: finding.rule_id(&table),
        process: task.process(),
        flags: decision.flags(&table),
    };
    if !needs_record(&mut key) {
        return 0;
    }
    let bytes = rg_bytes_so_far(
        file.0,
        if flag::awaits_total(key.flags) {
            now
        } else {
            0
        },
    );
    if matcher::is_own(file, root) {
        key.flags |= flag::OWN;
    }
    let limit = finding.limit(&table);
    let Some(mut slot) = RECORDS.reserve(0) else {
        maps::count(Control::Lost);
        debug!(&(), "the ring is full");
        return 0;
    };
    // SAFETY: a record is plain integers, and ring memory is always initialised.
    let record: &mut Record = unsafe { slot.assume_init_mut() };
    (record.key, record.time_ns, record.limit, record.bytes) = (key, now, limit, bytes);
    describe::describe(record, file, root, task_value);
    slot.submit(0);
    0
}

/// Also ties the file's total, unless `record` is 0, to the record of that time.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_bytes_so_far(file: u64, record: u64) -> u64 {
    let Some(open) = meter::of(File(file)) else {
        return 0;
    };
    if record != 0 {
        open.total_for = record;
    }
    open.bytes
}

/// False when the finding has been counted without a record.
#[inline(always)]
fn needs_record(key: &mut FoldKey) -> bool {
    if count_repeat(key) {
        return false;
    }
    let crowded = is_crowded();
    if crowded {
        // The rest of the ring is rationed to one record a rule and window, so
        // a flood cannot hide another rule.
        (key.run, key.cgroup, key.uid, key.file, key.process) = (0, 0, 0, 0, 0);
    } else if flag::awaits_total(key.flags) {
        // Each audited cap has a total to come, which needs a record of its own.
        return true;
    }
    if FOLDS.insert(&*key, 0, BPF_NOEXIST.into()).is_ok() {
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
    maps::value(FOLDS.get_ptr_mut(key))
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
