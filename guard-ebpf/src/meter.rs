//! Counts what each watched file delivers, from its open to its close.

use aya_ebpf::bindings::{BPF_ANY, BPF_NOEXIST};
use guard_common::{budget::OpenFile, control::Control, decision::Access};

use crate::{
    kernel::{File, Task, layout, read},
    maps::{self, FILES},
    marks,
};

/// Too large to build on the stack.
static UNREAD: OpenFile = OpenFile::UNREAD;

#[inline(always)]
pub fn of(file: File) -> Option<&'static mut OpenFile> {
    maps::value(FILES.get_ptr_mut(file.0))
}

/// The file's counters, or `None` when the table is full. A descriptor that was
/// opened earlier or elsewhere gets its counters at its first guarded read.
/// `cgroup` is the reader's, if it was selected by it, or else 0.
#[inline(always)]
pub fn track(file: File, access: Access, cgroup: u64) -> Option<&'static mut OpenFile> {
    let found = match access {
        // Under `fmod_ret`, the last file at this address may have closed unseen.
        Access::Open => start(file, BPF_ANY),
        Access::Read => of(file).or_else(|| start(file, BPF_NOEXIST)),
    };
    let Some(open) = found else {
        maps::count(Control::TableFull);
        return None;
    };
    if cgroup != 0 {
        open.cgroup = cgroup;
    }
    Some(open)
}

#[inline(always)]
fn start(file: File, mode: u32) -> Option<&'static mut OpenFile> {
    let _ = FILES.insert(file.0, &UNREAD, mode.into());
    of(file)
}

/// During a restart two sets of hooks are attached. Both refuse; one counts.
#[inline(always)]
pub fn is_ours_to_count() -> bool {
    maps::control(Control::Owner) == layout!(instance)
}

/// Charges a finished read, given the address of the position that it ended at.
#[inline(always)]
pub fn count(file: File, position: u64, delivered: i64) {
    if delivered <= 0 {
        return;
    }
    let Some(open) = of(file) else {
        return;
    };
    if !is_ours_to_count() {
        return;
    }
    open.extend_prefix(read(position), delivered as u64);
    if open.cgroup == Task::current_cgroup_id() || marks::of(Task::current()).is_some() {
        maps::add(&mut open.bytes, delivered as u64);
    }
}

/// `report_total` is given the record that awaits the file's total, and that total.
#[inline(always)]
pub fn release(file: File, report_total: impl FnOnce(u64, u64)) {
    let Some(open) = of(file) else {
        return;
    };
    if open.total_for != 0 {
        report_total(open.total_for, open.bytes);
    }
    let _ = FILES.remove(file.0);
}
