//! Follows a file that is read in bulk: takes its levels from the gauges, and
//! asks user space for new ones.

use guard_common::{
    budget::ReadCall,
    stream::{Harm, Notice},
    table::{Table, annex, ruling},
};

use crate::{
    kernel::{self, File, Task},
    maps::{self, NOTICES},
    meter,
    table::Policies,
};

#[inline(always)]
pub fn follow(table: Policies, file: File, ruling: u32, request: ReadCall) {
    if rg_follow(table.place(ruling), file.0, request.bytes) != 0 {
        rg_notice(table.place(ruling), file.0);
    }
}

/// Returns whether a notice is wanted.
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
    let bytes = open.bytes.get();
    if !open.stream.is_bulk(bytes) {
        return 0;
    }
    let (mut is_limited, mut is_due) = (false, false);
    for harm in Harm::ALL {
        if table.lowest(ruling, annex::LOWEST_HARMS + harm as u32) != u64::MAX {
            let gauge = maps::gauge([file, harm as u64]);
            is_due |= open.stream.consult(harm, gauge, bytes, request);
            is_limited = true;
        }
    }
    (is_limited && open.stream.wants_notice(now, is_due)).into()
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
