//! `file_free_security`: frees a metered file's counters, and reports its total if that is due.

use aya_ebpf::{macros::lsm, programs::LsmContext};

use crate::{
    kernel::{ALLOW, HookedFile},
    report,
    state::files,
};

#[lsm(hook = "file_free_security")]
pub fn rg_close(ctx: LsmContext) -> i32 {
    let file = HookedFile(ctx.arg(0)).file();
    if files::may_have_slot(file)
        && let Some(total) = files::release(file)
    {
        report::total(&total);
    }
    ALLOW
}
