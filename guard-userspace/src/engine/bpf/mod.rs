//! The eBPF engine: load, attach, pin, prove, and read the ring. The only part with aya.

mod btf;
mod decode;
mod format;
mod guard;
mod hook_points;
mod hooks;
pub mod host;
mod layout;
mod maps;
mod object;
pub mod pins;
mod pipeline;
mod proof;
mod records;
pub mod running;
pub mod standalone;
pub mod switch;
mod syscall;
mod tables;
mod tickets;

pub use self::{
    guard::{Guard, Settings},
    maps::Capacities,
    pipeline::Pipeline,
};
