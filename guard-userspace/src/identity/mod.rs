//! Which file is this, for that reader?

mod file;
mod handle;
mod locate;
mod mounts;
mod pids;
mod target;
mod walk;

pub use self::{
    file::File,
    handle::{may_be_pseudo_file, real_path},
    locate::{Located, locate},
    target::Target,
    walk::{Lookup, Route, Step},
};

/// Stands for the watchdogs' major, which the host in question may not share
/// with this one. No fixed device has it.
pub const WATCHDOG_MAJOR: u32 = 4095;

/// As many symlinks as the kernel follows in one path.
const MAX_LINKS: usize = 40;
