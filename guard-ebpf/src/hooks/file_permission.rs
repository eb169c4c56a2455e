//! `file_permission`: refuses a read of a pseudo-file that is denied, or past its cap.

use aya_ebpf::{macros::lsm, programs::LsmContext};
use guard_common::matcher::identity::PathRoot;

use crate::{
    decide::verdict,
    kernel::{ALLOW, HookedFile},
};

const MAY_READ: i32 = 4;

/// Runs for every read and write on the host, so ordinary files leave at once.
#[lsm(hook = "file_permission")]
pub fn rg_read(ctx: LsmContext) -> i32 {
    if ctx.arg::<i32>(1) & MAY_READ == 0 {
        return ALLOW;
    }
    let file = HookedFile(ctx.arg(0));
    match file.root() {
        Some(PathRoot::Device) => verdict::read_device(file),
        Some(root) => verdict::read(file, root),
        None => ALLOW,
    }
}
