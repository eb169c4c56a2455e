//! `file_open`: refuses to open a denied pseudo-file, and starts to meter a capped one.

use aya_ebpf::{macros::lsm, programs::LsmContext};

use crate::{
    decide::verdict,
    kernel::{ALLOW, HookedFile},
};

#[lsm(hook = "file_open")]
pub fn rg_open(ctx: LsmContext) -> i32 {
    let file = HookedFile(ctx.arg(0));
    match file.root() {
        Some(root) if file.is_readable() => verdict::open(file, root),
        _ => ALLOW,
    }
}
