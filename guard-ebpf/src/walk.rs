//! Adds up what a run streams from all the files of one name.

use aya_ebpf::bindings::BPF_NOEXIST;
use guard_common::{
    limits::{budget::ReadCall, walk::Walk},
    matcher::table::{Table, annex},
};

use crate::{
    kernel::{self, File, Tree, layout, read},
    maps::{self, WALKS},
    meter, request, subject,
    table::Policies,
};

/// How much has been walked, if the coming read is part of a walk; else 0.
#[inline(always)]
pub fn step(table: Policies, file: File, ruling: u32, request: ReadCall) -> u64 {
    if table.lowest(ruling, annex::LOWEST_WALKED) == u64::MAX {
        return 0;
    }
    rg_walk(
        subject::current_run(table),
        file.0,
        request::packed_offset(request),
    )
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_walk(run: u64, file: u64, offset: u64) -> u64 {
    let file = File(file);
    let request = request::unpack(0, offset);
    let Some(open) = meter::of(file).filter(|open| open.is_sequential(file.position(), request))
    else {
        return 0;
    };
    let dentry = file.dentry();
    let name = read(Tree::dentries().name(dentry));
    let key = Walk::key(run, name, read(dentry + layout!(dentry_name_len)));
    open.walk.set(key);
    if maps::walk(key).is_none() {
        let _ = WALKS.insert(key, Walk::default(), BPF_NOEXIST.into());
    }
    maps::walk(key).map_or(0, |walk| walk.step(kernel::now_ns()))
}
