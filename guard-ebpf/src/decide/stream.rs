//! Follows a file that is read in bulk: applies its measurements, and asks user space for new ones.

use guard_common::{
    abi::slot::FileSlot,
    limits::{
        open_file::ReadCall,
        stream::{BULK, Harm, MeasureRequest, NOISE, is_kept},
    },
    matcher::{
        lookup::PolicyTable,
        table::{extension, file_rules},
    },
};

use super::retention;
use crate::{
    kernel::{self, File, Task},
    state::{
        files,
        maps::{self, NOTICES},
        table::LoadedTable,
    },
};

/// Bits of [`rg_follow`]'s result. The steps that they ask for would not fit in its stack frame.
const SEND_REQUEST: u64 = 1;
const DUE: u64 = 2;
const MAY_BE_IN_CROWD: u64 = 4;
/// By this many bytes a stream has been measured often enough to account for the streams beside it.
/// So the check for a crowd is then skipped, unless a measurement is due.
const WELL_MEASURED: u64 = 8 * BULK;
/// A running guard takes each request at once, so this many unread bytes mean that it is stopped.
/// One stream sends that much in 40 ms.
const BACKLOG: u64 = 8 * size_of::<MeasureRequest>() as u64;

#[inline(always)]
pub fn follow(table: LoadedTable, file: File, rules: u32, call: ReadCall) {
    let needs = rg_follow(table.pack(rules), file.0, call.bytes);
    if needs & SEND_REQUEST != 0 {
        rg_request_measurement(table.pack(rules), file.0);
    }
    if needs & DUE != 0 {
        rg_judge_without_guard(file.0);
    }
    if needs & MAY_BE_IN_CROWD != 0 {
        rg_judge_in_crowd(file.0, call.bytes);
    }
}

/// Updates the stream, and returns the further steps that it needs.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_follow(rules: u64, file: u64, call_bytes: u64) -> u64 {
    let (Some((table, rules)), Some(open)) = (LoadedTable::unpack(rules), files::get(File(file)))
    else {
        return 0;
    };
    if table.extension(rules) == 0 && table.word(rules + file_rules::LOWEST_RETAINED) == u64::MAX {
        return 0;
    }
    let now = kernel::now_ns();
    open.follow_stream(now);
    let streamed = open.stream.streamed(open.bytes.get());
    if streamed < NOISE {
        return 0;
    }
    if streamed < BULK {
        return MAY_BE_IN_CROWD;
    }
    let (mut is_limited, mut is_due) = (false, false);
    for harm in Harm::ALL {
        if table.lowest(rules, extension::LOWEST_HARMS + harm as u32) != u64::MAX {
            is_due |= rg_update_level(file, harm as u64, call_bytes) != 0;
            is_limited = true;
        }
    }
    let should_request = is_limited && open.stream.should_request(now, is_due);
    let may_be_in_crowd = is_due || streamed < WELL_MEASURED;
    (SEND_REQUEST * u64::from(should_request))
        | (DUE * u64::from(is_due))
        | (MAY_BE_IN_CROWD * u64::from(may_be_in_crowd))
}

/// Returns whether a new measurement is due. Inlined for each harm, this would overflow the stack.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_update_level(file: u64, harm: u64, call_bytes: u64) -> u64 {
    let Some(open) = files::get(File(file)) else {
        return 0;
    };
    // After a mask, the verifier knows the bound of every copy; after a comparison, only of one.
    let harm = match harm & 3 {
        0 => Harm::Memory,
        1 => Harm::Disk,
        _ => Harm::Discarded,
    };
    let measurement = maps::measurement([file, harm as u64]);
    let bytes = open.bytes.get();
    u64::from(
        open.stream
            .update_level(harm, measurement, bytes, call_bytes),
    )
}

/// Judges a stream's use of memory while the guard is stopped or gone.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_judge_without_guard(file: u64) -> u64 {
    if maps::unread_bytes(&NOTICES) < BACKLOG {
        return 0;
    }
    let Some(open) = files::get(File(file)) else {
        return 0;
    };
    let limit = Task::current().memory_limit();
    let measurement = maps::measurement([file, Harm::Memory as u64]);
    if open.stream.is_overdue(measurement, open.bytes.get(), limit) {
        let growth = retention::rg_growth(file);
        open.stream.judge_by_growth(growth, open.bytes.get(), limit);
    }
    0
}

/// Judges a stream while its run has a crowd of them, which would use up the margin before the
/// guard had measured each one twice.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_judge_in_crowd(file: u64, call_bytes: u64) -> u64 {
    let Some(FileSlot { open, charge }) = maps::file(file) else {
        return 0;
    };
    let crowd = maps::measurement([charge.get().run, Harm::Memory as u64]);
    if crowd.is_none_or(|it| it.crowd_expires_ns() < kernel::now_ns()) {
        return 0;
    }
    let memory = Task::current().memory();
    let growth = open.retention.holders[0].growth(memory.0, memory.private_bytes());
    if is_kept(growth, open.stream.streamed(open.bytes.get()), call_bytes) {
        open.stream.mark_runaway();
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_request_measurement(rules: u64, file: u64) -> u64 {
    let pid = Task::current().pid_for_guard();
    let (Some((table, rules)), Some(open)) = (LoadedTable::unpack(rules), files::get(File(file)))
    else {
        return 0;
    };
    // If the ring is full, the measurement stays due, and the next read asks again.
    let Some(mut slot) = NOTICES.reserve(0) else {
        return 0;
    };
    // SAFETY: a request is plain integers, and ring memory is always initialised.
    let request: &mut MeasureRequest = unsafe { slot.assume_init_mut() };
    (request.file, request.pid, request.bytes) = (file, pid, open.bytes.get());
    (request.started_ns, request.origin) = (open.stream.started_ns.get(), open.stream.origin.get());
    for (limit, harm) in request.limits.iter_mut().zip(0..) {
        *limit = table.lowest(rules, extension::LOWEST_HARMS + harm);
    }
    slot.submit(0);
    0
}
