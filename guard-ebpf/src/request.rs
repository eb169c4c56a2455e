//! The size and the offset of the call that is about to read.
//!
//! No hook is told them, so they come from the saved registers, and are trusted
//! only if they show a reading call on this very file. That also rules out
//! io_uring workers, and 32-bit programs, whose calls of these numbers read nothing.

use aya_ebpf::helpers::generated as helper;
use guard_common::{
    budget::{MAX_CALL_BYTES, ReadCall, TOLERATED_EXCESS},
    identity::{self, Root},
    layout::ABSENT,
};

use crate::{
    kernel::{File, Task, Tree, layout, read},
    matcher::DEVICE,
};

/// An offset that is not known. The kernel refuses one as large.
const UNKNOWN: u64 = u64::MAX;

#[inline(always)]
pub fn of(file: File, root: u64) -> ReadCall {
    unpack(rg_size(file.0, root), rg_offset(file.0, root))
}

/// A request's offset as one word, which a global function can take.
#[inline(always)]
pub fn packed_offset(request: ReadCall) -> u64 {
    request.offset.unwrap_or(UNKNOWN)
}

#[inline(always)]
pub fn unpack(bytes: u64, offset: u64) -> ReadCall {
    ReadCall {
        bytes,
        offset: (offset != UNKNOWN).then_some(offset),
    }
}

/// The address of the saved registers, and the number of the call.
#[inline(always)]
fn registers() -> Option<(u64, u64)> {
    // A constant to the verifier, which skips the rest where the helpers are missing.
    if layout!(regs_call) == u64::from(ABSENT) {
        return None;
    }
    // SAFETY: the helpers have no preconditions.
    let registers = unsafe { helper::bpf_task_pt_regs(helper::bpf_get_current_task_btf()) } as u64;
    Some((
        registers,
        read::<u32>(registers + layout!(regs_call)).into(),
    ))
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_offset(file: u64, root: u64) -> u64 {
    let Some((registers, call)) = registers().filter(|_| root != DEVICE) else {
        return UNKNOWN;
    };
    let argument = |offset: u64| read::<u64>(registers + offset);
    if Task::current().descriptor(argument(layout!(regs_arguments[0]))) != File(file) {
        UNKNOWN
    } else if call == layout!(call_read) {
        File(file).position()
    } else if call == layout!(call_pread) {
        argument(layout!(regs_arguments[3]))
    } else {
        UNKNOWN
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_size(file: u64, root: u64) -> u64 {
    let Some((registers, call)) = registers() else {
        return 0;
    };
    let argument = |offset: u64| read::<u64>(registers + offset);
    let (first, third) = (
        argument(layout!(regs_arguments[0])),
        argument(layout!(regs_arguments[2])),
    );
    let (source, target, bytes) = if call == layout!(call_read) || call == layout!(call_pread) {
        (first, u64::MAX, third)
    } else if call == layout!(call_sendfile) {
        (
            argument(layout!(regs_arguments[1])),
            first,
            argument(layout!(regs_arguments[3])),
        )
    } else if call == layout!(call_splice) {
        (first, third, argument(layout!(regs_arguments[4])))
    } else {
        return 0;
    };
    let (task, file) = (Task::current(), File(file));
    if bytes <= TOLERATED_EXCESS || task.descriptor(source) != file || !always_fills(file, root) {
        return 0;
    }
    bytes
        .min(MAX_CALL_BYTES)
        .min(task.descriptor(target).capacity())
}

/// A seq file returns about a page whatever is asked; these return all of it.
#[inline(always)]
fn always_fills(file: File, root: u64) -> bool {
    if root == DEVICE {
        return file.device().is_endless();
    }
    root == Root::Proc as u64 && identity::is_page_table(read(Tree::dentries().name(file.dentry())))
}
