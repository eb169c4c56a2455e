//! The size and the offset of the system call that is about to read.
//!
//! The LSM hook is not given them, so they come from the saved registers. Those are trusted only if
//! they show a reading call on this very file. That rules out io_uring workers, and 32-bit
//! programs, in which these call numbers read nothing.

use guard_common::{
    abi::cache::SMALL_READ,
    limits::open_file::{MAX_CALL_BYTES, ReadCall, TOLERATED_EXCESS},
    matcher::identity::{self, PathRoot},
};

use super::rules::DEVICE;
use crate::kernel::{File, NameTree, SyscallRegs, Task, layout, read};

/// Stands for an unknown offset. The kernel refuses a real one this large.
const UNKNOWN: u64 = u64::MAX;

#[inline(always)]
pub fn of(file: File, root: u64) -> ReadCall {
    let (bytes, offset) = (rg_size(file.0, root), rg_offset(file.0, root));
    ReadCall {
        bytes,
        offset: (offset != UNKNOWN).then_some(offset),
    }
}

/// Whether the call is a `read` of a page at most. The descriptor is not checked: if the registers
/// are another call's, the size is unknown, and such a read is judged like a small one anyway.
#[inline(always)]
pub fn is_small() -> bool {
    SyscallRegs::current()
        .is_some_and(|call| call.number() == layout!(call_read) && call.argument(2) <= SMALL_READ)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_offset(file: u64, root: u64) -> u64 {
    let Some(call) = SyscallRegs::current().filter(|_| root != DEVICE) else {
        return UNKNOWN;
    };
    if Task::current().descriptor(call.argument(0)) != File(file) {
        UNKNOWN
    } else if call.number() == layout!(call_read) {
        File(file).position()
    } else if call.number() == layout!(call_pread) {
        call.argument(3)
    } else {
        UNKNOWN
    }
}

/// The bytes that the call will deliver, if that is known and above [`TOLERATED_EXCESS`]; else 0.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_size(file: u64, root: u64) -> u64 {
    let Some(call) = SyscallRegs::current() else {
        return 0;
    };
    let (number, first, third) = (call.number(), call.argument(0), call.argument(2));
    let (source, target, bytes) = if number == layout!(call_read) || number == layout!(call_pread) {
        (first, u64::MAX, third)
    } else if number == layout!(call_sendfile) {
        (call.argument(1), first, call.argument(3))
    } else if number == layout!(call_splice) {
        (first, third, call.argument(4))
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

/// Whether a read returns all that it asks for. A seq file returns only about a page.
#[inline(always)]
fn always_fills(file: File, root: u64) -> bool {
    if root == DEVICE {
        return file.device().is_endless();
    }
    root == PathRoot::Proc as u64
        && identity::is_page_table(read(NameTree::dentries().name(file.dentry())))
}
