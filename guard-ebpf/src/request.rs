//! The size and the offset of the call that is about to read.
//!
//! No hook is told them, so they come from the saved registers, and are trusted
//! only if they show a reading call on this very file. That also rules out
//! io_uring workers, and 32-bit programs, whose calls of these numbers read nothing.

use guard_common::{
    abi::memo::SMALL_READ,
    limits::budget::{MAX_CALL_BYTES, ReadCall, TOLERATED_EXCESS},
    matcher::{identity, identity::Root},
};

use crate::{
    kernel::{Call, File, Task, Tree, layout, read},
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

/// Whether the call is a plain read of a page at most. If the registers are another
/// call's, the size would have been unknown, which is judged as a small one is.
#[inline(always)]
pub fn is_small() -> bool {
    Call::current()
        .is_some_and(|call| call.number() == layout!(call_read) && call.argument(2) <= SMALL_READ)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_offset(file: u64, root: u64) -> u64 {
    let Some(call) = Call::current().filter(|_| root != DEVICE) else {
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

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_size(file: u64, root: u64) -> u64 {
    let Some(call) = Call::current() else {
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

/// A seq file returns about a page whatever is asked; these return all of it.
#[inline(always)]
fn always_fills(file: File, root: u64) -> bool {
    if root == DEVICE {
        return file.device().is_endless();
    }
    root == Root::Proc as u64 && identity::is_page_table(read(Tree::dentries().name(file.dentry())))
}
