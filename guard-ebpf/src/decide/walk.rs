//! Adds up what a run reads in sequence from all the files of one name.

use aya_ebpf::bindings::BPF_NOEXIST;
use guard_common::limits::walk::Walk;

use crate::{
    kernel::{self, File, NameTree, layout, read},
    state::{
        files,
        maps::{self, WALKS},
    },
};

/// Joins the file to the run's walk, and returns the bytes walked so far.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rg_walk(run: u64, file: u64) -> u64 {
    let file = File(file);
    let Some(open) = files::get(file) else {
        return 0;
    };
    let dentry = file.dentry();
    let name = read(NameTree::dentries().name(dentry));
    let key = Walk::key(run, name, read(dentry + layout!(dentry_name_len)));
    open.walk.set(key);
    if maps::walk(key).is_none() {
        let _ = WALKS.insert(key, Walk::default(), BPF_NOEXIST.into());
    }
    maps::walk(key).map_or(0, |walk| walk.step(kernel::now_ns()))
}
