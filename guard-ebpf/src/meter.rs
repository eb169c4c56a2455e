//! Counts what each watched file delivers, from its open to its close.

use guard_common::{
    abi::{
        control::Control,
        record::Total,
        share::{Charge, Pool, SharedTable},
    },
    limits::{
        budget::{OpenFile, ReadCall},
        decision::{Access, Blocking},
    },
    matcher::identity::Root,
};

use crate::{
    kernel::{File, HookedFile, Task, layout},
    maps::{self, FILES},
    marks, share, subject,
    table::Policies,
};

#[inline(always)]
pub fn of(file: File) -> Option<&'static OpenFile> {
    maps::file(file.0).map(|slot| &slot.open)
}

/// The same, but cheaper for a file that is likely to have none.
#[inline(always)]
pub fn of_any(file: File) -> Option<&'static OpenFile> {
    may_have_slot(file).then(|| of(file))?
}

/// How an open or a read of a file with these flags counts.
#[inline(always)]
pub fn blocking(file: File, flags: u32, access: Access) -> Blocking {
    let by_flags = Blocking::of(flags, access);
    if access == Access::Read
        && Blocking::is_switched_off(flags)
        && let Some(open) = of_any(file)
    {
        return open.blocking(by_flags);
    }
    by_flags
}

#[inline(always)]
pub fn may_have_slot(file: File) -> bool {
    maps::tally(file.0).is_some_and(|tally| tally.get() != 0)
}

/// A tally rises before a slot is taken, and falls after it is freed.
#[inline(always)]
fn add_to_tally(file: File, amount: i64) {
    if let Some(tally) = maps::tally(file.0) {
        maps::add(tally, amount.cast_unsigned());
    }
}

/// The file's counters, or `None` when the reader's run has no room for them. A descriptor
/// that was opened earlier or elsewhere gets its counters at its first guarded read.
#[inline(always)]
pub fn track(
    table: Policies,
    file: File,
    access: Access,
    audited: bool,
) -> Option<&'static OpenFile> {
    if access == Access::Read
        && let Some(open) = of(file)
    {
        return Some(open);
    }
    rg_start_counting(table.slot, file.0, audited.into(), access as u64);
    of(file)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_start_counting(slot: u64, file: u64, audited: u64, access: u64) -> u64 {
    let Some(table) = Policies::in_slot(slot) else {
        return 0;
    };
    if access == Access::Open as u64 {
        // Under `fmod_ret`, the last file at this address may have closed unseen.
        release(File(file));
    }
    let charge = Charge {
        run: subject::current_run(table),
        user: Task::current().user(),
        pool: Pool::of(SharedTable::Files, audited != 0),
    };
    add_to_tally(File(file), 1);
    let is_added = share::has_room_for(charge) && maps::insert_zeroed(&FILES, file);
    if !is_added {
        add_to_tally(File(file), -1);
    }
    match maps::file(file) {
        Some(slot) if is_added => {
            slot.charge.set(charge);
            share::take(charge);
        }
        // Another thread has come first.
        Some(_) => {}
        None => maps::count(Control::TableFull),
    }
    0
}

/// During a restart two sets of hooks are attached. Both refuse; one counts.
#[inline(always)]
pub fn is_ours_to_count() -> bool {
    maps::control(Control::Owner) == layout!(instance)
}

/// Charges a finished read, given the position that it ended at.
#[inline(always)]
pub fn count(hooked: HookedFile, end: impl FnOnce() -> u64, delivered: i64) {
    if delivered <= 0 {
        return;
    }
    if let prober @ 1.. = maps::control(Control::ProbeThread)
        && prober == Task::current().0
        && maps::control(Control::Prover) == layout!(instance)
    {
        maps::add_to_control(Control::ProbeBytes, delivered as u64);
    }
    let Some(open) = of_any(hooked.file()).filter(|_| is_ours_to_count()) else {
        return;
    };
    let offset = end().wrapping_sub(delivered as u64);
    charge(open, offset, delivered as u64, hooked.position());
}

/// Charges the last read of a file of tracefs, now that the next shows where it ended.
/// Its files have too many operations to hook each.
#[inline(always)]
pub fn count_by_position(file: File, root: u64, request: ReadCall) {
    if root == Root::Tracing as u64 {
        rg_count_to(file.0, request.offset.unwrap_or_else(|| file.position()));
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_count_to(file: u64, end: u64) -> u64 {
    if let Some(open) = of(File(file)) {
        let offset = open.move_to(end);
        charge(open, offset, end.saturating_sub(offset), offset);
    }
    0
}

#[inline(always)]
pub fn counts_current_reader(open: &OpenFile) -> bool {
    open.cgroup.get() == Task::current_cgroup_id() || marks::of(Task::current()).is_some()
}

#[inline(always)]
fn charge(open: &OpenFile, offset: u64, delivered: u64, position: u64) {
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
    add_to_tally(file, -1);
    share::give_back(charge);
    (total.record_time_ns != 0).then_some(total)
}
