//! Which file is this, for that reader?

mod file;
mod locate;
mod mounts;

pub use self::{
    file::File,
    locate::{Located, locate},
};

/// Stands for the watchdogs' major, which the host in question may not share
/// with this one. No fixed device has it.
pub const WATCHDOG_MAJOR: u32 = 4095;
