//! The eBPF engine: load, attach, pin, prove, and read the ring. The only part with aya.

pub mod bpffs;
mod btf;
mod capacities;
mod counters;
mod decode;
mod format;
mod gauges;
mod guard;
mod hook_points;
mod hooks;
pub mod host;
mod layout;
mod maps;
mod meters;
mod object;
mod pause_note;
pub mod pins;
mod pipeline;
mod proof;
mod records;
mod running;
mod shares;
pub mod standalone;
pub mod switch;
mod syscall;
mod tables;
mod tickets;

pub use self::{
    capacities::Capacities,
    guard::{Census, Guard, Settings},
    pipeline::Pipeline,
};
