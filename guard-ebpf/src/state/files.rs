//! The counters of each metered file, which is an open file that some rule denies or caps.

use guard_common::{
    abi::{
        control::Control,
        quota::{Charge, QuotaPool, QuotaTable},
        record::Total,
    },
    limits::{
        access::{Access, Blocking},
        open_file::{OpenFile, ReadCall},
    },
    matcher::identity::PathRoot,
};

use super::{
    maps::{self, FILES},
    marks, quota, runs,
    table::LoadedTable,
};
use crate::kernel::{File, Task, layout};

#[inline(always)]
pub fn get(file: File) -> Option<&'static OpenFile> {
    maps::file(file.0).map(|slot| &slot.open)
}

/// Like [`get`], but cheaper for a file that is probably not metered.
#[inline(always)]
pub fn get_unlikely(file: File) -> Option<&'static OpenFile> {
    may_have_slot(file).then(|| get(file))?
}

/// Whether an open or a read of a file with these flags counts as blocking.
#[inline(always)]
pub fn blocking(file: File, flags: u32, access: Access) -> Blocking {
    let by_flags = Blocking::of(flags, access);
    if access == Access::Read
        && Blocking::is_only_nonblock(flags)
        && let Some(open) = get_unlikely(file)
    {
        return open.blocking(by_flags);
    }
    by_flags
}

#[inline(always)]
pub fn may_have_slot(file: File) -> bool {
    maps::file_count(file.0).is_some_and(|count| count.get() != 0)
}

/// The count rises before a slot is taken and falls after it is freed, so it is never too low.
#[inline(always)]
fn add_to_count(file: File, amount: i64) {
    if let Some(count) = maps::file_count(file.0) {
        maps::add(count, amount.cast_unsigned());
    }
}

/// The file's counters, or `None` when the reader's run has no room for them. A descriptor
/// that was opened earlier or elsewhere gets its counters at its first guarded read.
#[inline(always)]
pub fn get_or_start(
    table: LoadedTable,
    file: File,
    access: Access,
    audited: bool,
) -> Option<&'static OpenFile> {
    if access == Access::Read
        && let Some(open) = get(file)
    {
        return Some(open);
    }
    rg_start_counting(table.slot, file.0, audited.into(), access as u64);
    get(file)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_start_counting(slot: u64, file: u64, audited: u64, access: u64) -> u64 {
    let Some(table) = LoadedTable::in_slot(slot) else {
        return 0;
    };
    if access == Access::Open as u64 {
        // Without BPF LSM, the close of the last file at this address may have been missed.
        release(File(file));
    }
    let charge = Charge {
        run: runs::current(table),
        user: Task::current().user(),
        pool: QuotaPool::of(QuotaTable::Files, audited != 0),
    };
    add_to_count(File(file), 1);
    let is_added = quota::has_room_for(charge) && maps::insert_zeroed(&FILES, file);
    if !is_added {
        add_to_count(File(file), -1);
    }
    match maps::file(file) {
        Some(slot) if is_added => {
            slot.charge.set(charge);
            quota::take(charge);
        }
        // Another thread has just added the slot.
        Some(_) => {}
        None => maps::count(Control::TableFull),
    }
    0
}

/// During a restart two sets of programs are attached. Both refuse, but only one counts.
#[inline(always)]
pub fn is_counting_instance() -> bool {
    maps::control(Control::CountingInstance) == layout!(instance)
}

/// Counts the last read of a file of tracefs, now that the next read shows where it ended. tracefs
/// has too many read functions to attach a counter to each.
#[inline(always)]
pub fn count_by_position(file: File, root: u64, call: ReadCall) {
    if root == PathRoot::Tracing as u64 {
        rg_count_to(file.0, call.offset.unwrap_or_else(|| file.position()));
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_count_to(file: u64, end: u64) -> u64 {
    if let Some(open) = get(File(file)) {
        let offset = open.move_to(end);
        charge(open, offset, end.saturating_sub(offset), offset);
    }
    0
}

/// Whether the current thread is guarded, so that its reads of the file are counted.
#[inline(always)]
pub fn counts_current_reader(open: &OpenFile) -> bool {
    open.cgroup.get() == Task::current_cgroup_id() || marks::of(Task::current()).is_some()
}

#[inline(always)]
pub fn charge(open: &OpenFile, offset: u64, delivered: u64, position: u64) {
    let streamed = open.extend_prefix(offset, delivered, position);
    if !counts_current_reader(open) {
        return;
    }
    maps::add(&open.bytes, delivered);
    if streamed != 0
        && open.walk.get() != 0
        && let Some(walk) = maps::walk(open.walk.get())
    {
        maps::add(&walk.bytes, streamed);
    }
}

/// Frees the file's slot, and returns its total if a record awaits that.
#[inline(always)]
pub fn release(file: File) -> Option<Total> {
    let slot = maps::file(file.0)?;
    let total = Total {
        record_time_ns: slot.open.total_for.get(),
        bytes: slot.open.bytes.get(),
    };
    let charge = slot.charge.get();
    FILES.remove(file.0).ok()?;
    add_to_count(file, -1);
    quota::give_back(charge);
    (total.record_time_ns != 0).then_some(total)
}
