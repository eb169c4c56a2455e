//! Follows a file that is read in bulk: takes its levels from the gauges, and
//! asks user space for new ones.

use guard_common::{
    abi::slot::FileSlot,
    limits::{
        budget::ReadCall,
        stream,
        stream::{BULK, Harm, NOISE, Notice},
    },
    matcher::table::{Table, annex, ruling},
};

use crate::{
    kernel::{self, File, Task},
    maps::{self, NOTICES},
    meter, retention,
    table::Policies,
};

const NOTICE: u64 = 1;
const DUE: u64 = 2;
const MAY_BE_IN_CROWD: u64 = 4;
/// By this many bytes a stream has been measured often. While its gauges are fresh they allow
/// for any crowd, so it is spared the lookups.
const WELL_MEASURED: u64 = 8 * BULK;
/// A guard that runs takes each notice at once. One stream sends this many in 40 ms.
const BACKLOG: u64 = 8 * size_of::<Notice>() as u64;

#[inline(always)]
pub fn follow(table: Policies, file: File, ruling: u32, request: ReadCall) {
    let needs = rg_follow(table.place(ruling), file.0, request.bytes);
    if needs & NOTICE != 0 {
        rg_notice(table.place(ruling), file.0);
    }
    if needs & DUE != 0 {
        rg_stand_in(file.0);
    }
    if needs & MAY_BE_IN_CROWD != 0 {
        rg_judge_in_crowd(file.0, request.bytes);
    }
}

/// Returns what the stream needs.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_follow(ruling: u64, file: u64, request: u64) -> u64 {
    let (Some((table, ruling)), Some(open)) = (Policies::at(ruling), meter::of(File(file))) else {
        return 0;
    };
    if table.annex(ruling) == 0 && table.word(ruling + ruling::LOWEST_RETAINED) == u64::MAX {
        return 0;
    }
    let now = kernel::now_ns();
    open.follow_stream(now);
    if open.stream.streamed(open.bytes.get()) < NOISE {
        return 0;
    }
    if !open.stream.is_bulk(open.bytes.get()) {
        return MAY_BE_IN_CROWD;
    }
    let (mut is_limited, mut is_due) = (false, false);
    for harm in Harm::ALL {
        if table.lowest(ruling, annex::LOWEST_HARMS + harm as u32) != u64::MAX {
            is_due |= rg_consult(file, harm as u64, request) != 0;
            is_limited = true;
        }
    }
    let wants_notice = is_limited && open.stream.wants_notice(now, is_due);
    let is_unknown = is_due || open.stream.streamed(open.bytes.get()) < WELL_MEASURED;
    (NOTICE * u64::from(wants_notice))
        | (DUE * u64::from(is_due))
        | (MAY_BE_IN_CROWD * u64::from(is_unknown))
}

/// Returns whether a new gauge is due. Inlined for each harm, it would outgrow the stack.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_consult(file: u64, harm: u64, request: u64) -> u64 {
    let Some(open) = meter::of(File(file)) else {
        return 0;
    };
    // The verifier sees a mask's bound in every copy, and a comparison's only in one.
    let harm = match harm & 3 {
        0 => Harm::Memory,
        1 => Harm::Disk,
        _ => Harm::Discarded,
    };
    let gauge = maps::gauge([file, harm as u64]);
    (open.stream.consult(harm, gauge, open.bytes.get(), request)).into()
}

/// Judges a stream's memory for a guard that is stopped, or gone.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_stand_in(file: u64) -> u64 {
    if maps::unread_notice_bytes() < BACKLOG {
        return 0;
    }
    let Some(open) = meter::of(File(file)) else {
        return 0;
    };
    let limit = Task::current().memory_limit();
    let gauge = maps::gauge([file, Harm::Memory as u64]);
    if open.stream.is_neglected(gauge, open.bytes.get(), limit) {
        let growth = retention::growth(File(file));
        open.stream.presume(growth, open.bytes.get(), limit);
    }
    0
}

/// A crowd would use up the margin before the guard had measured each of its streams twice.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_judge_in_crowd(file: u64, request: u64) -> u64 {
    let Some(FileSlot { open, charge }) = maps::file(file) else {
        return 0;
    };
    let crowd = maps::gauge([charge.get().run, Harm::Memory as u64]);
    if crowd.is_none_or(|it| it.next_at < kernel::now_ns()) {
        return 0;
    }
    let memory = Task::current().memory();
    let growth = open.retention.holders[0].growth(memory.0, memory.private_bytes());
    if stream::is_kept(growth, open.stream.streamed(open.bytes.get()), request) {
        open.stream.mark_runaway();
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_notice(ruling: u64, file: u64) -> u64 {
    let pid = Task::current().pid_for_guard();
    let (Some((table, ruling)), Some(open)) = (Policies::at(ruling), meter::of(File(file))) else {
        return 0;
    };
    // If the ring is full, the gauge stays due, and the stream asks again.
    let Some(mut slot) = NOTICES.reserve(0) else {
        return 0;
    };
    // SAFETY: a notice is plain integers, and ring memory is always initialised.
    let notice: &mut Notice = unsafe { slot.assume_init_mut() };
    (notice.file, notice.pid, notice.bytes) = (file, pid, open.bytes.get());
    (notice.started_ns, notice.origin) = (open.stream.started_ns.get(), open.stream.origin.get());
    for (limit, harm) in notice.limits.iter_mut().zip(0..) {
        *limit = table.lowest(ruling, annex::LOWEST_HARMS + harm);
    }
    slot.submit(0);
    0
}
