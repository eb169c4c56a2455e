//! The eBPF engine's user side: it loads, attaches, tests and pins the programs of `guard-ebpf`,
//! and turns their records into events.
//!
//! Start at [`BpfGuard::start`], then read [`Pipeline`]. The modules, by job:
//!
//! * Loading: `host`, `btf`, `layout`, `object`, `syscall`, `hook_points`, `hooks`.
//! * Testing that it works: `self_test`, `read_operations`, `counters`.
//! * The maps: `maps`, `capacities`, `tables`, `quotas`, `tickets`, `adopt`, `streams`.
//! * Events: `records`, `decode`, `pipeline`.
//! * What outlives the guard: `bpffs`, `pins`, `format`, `pause`, `pause_file`.
//!
//! It is the only crate that uses aya. It must never know the other engines, or the daemon's loop.

mod adopt;
pub mod bpffs;
pub mod btf;
mod capacities;
mod counters;
mod decode;
mod format;
mod guard;
mod hook_points;
mod hooks;
pub mod host;
mod layout;
mod maps;
mod object;
pub mod pause;
mod pause_file;
pub mod pins;
mod pipeline;
mod quotas;
mod read_operations;
mod records;
mod self_test;
pub mod standalone;
mod streams;
mod syscall;
mod tables;
mod tickets;

pub use self::{
    capacities::Capacities,
    guard::{BpfGuard, KernelScanner, Settings},
    pipeline::Pipeline,
};
