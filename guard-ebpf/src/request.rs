//! The size of the call that is about to read.
//!
//! No hook is told it, so it comes from the saved registers, and is trusted
//! only if they show a reading call on this very file. That also rules out
//! io_uring workers, and 32-bit programs, whose calls of these numbers read nothing.

use aya_ebpf::helpers::generated as helper;
use guard_common::{
    budget::{MAX_CALL_BYTES, Request, TOLERATED_EXCESS},
    identity::{self, Root},
    layout::ABSENT,
};

use crate::{
    kernel::{File, Task, Tree, layout, read},
    matcher::DEVICE,
};

const FROM_POSITION: u64 = 1 << 63;

#[inline(always)]
pub fn of(file: File, root: u64) -> Request {
    let packed = rg_request(file.0, root);
    Request {
        bytes: packed & !FROM_POSITION,
        from_position: packed & FROM_POSITION != 0,
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_request(file: u64, root: u64) -> u64 {
    // A constant to the verifier, which skips the rest where the helpers are missing.
    if layout!(regs_call) == u64::from(ABSENT) {
        return 0;
    }
    // SAFETY: the helpers have no preconditions.
    let registers = unsafe { helper::bpf_task_pt_regs(helper::bpf_get_current_task_btf()) } as u64;
    let argument = |offset: u64| read::<u64>(registers + offset);
    let call = u64::from(read::<u32>(registers + layout!(regs_call)));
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
    let bytes = bytes
        .min(MAX_CALL_BYTES)
        .min(task.descriptor(target).capacity());
    if call == layout!(call_read) {
        bytes | FROM_POSITION
    } else {
        bytes
    }
}

/// A seq file returns about a page whatever is asked; these return all of it.
#[inline(always)]
fn always_fills(file: File, root: u64) -> bool {
    if root == DEVICE {
        return file.device().is_endless();
    }
    root == Root::Proc as u64 && identity::is_page_table(read(Tree::dentries().name(file.dentry())))
}
