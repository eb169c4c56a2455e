//! `bprm_committed_creds`: marks a process whose new program or environment a policy selects.

mod executable;
mod variables;

use aya_ebpf::{macros::lsm, programs::LsmContext};

use crate::{
    kernel::{ALLOW, address},
    state::table::LoadedTable,
};

#[lsm(hook = "bprm_committed_creds")]
pub fn rg_exec(ctx: LsmContext) -> i32 {
    if let Some(table) = LoadedTable::in_force() {
        executable::mark_if_selected(table, address(ctx.arg(0)));
        variables::mark_if_selected(table, address(ctx.arg(0)));
    }
    ALLOW
}
