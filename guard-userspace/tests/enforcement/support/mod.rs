//! What the tests are written with.

mod case;
mod cgroup;
mod disk;
mod doctor;
pub mod events;
mod finished;
mod guard;
pub mod host;
pub mod kernel;
pub mod metrics;
mod mount;
pub mod policy;
mod process;
mod read_loop;
pub mod scratch;
mod setup;
mod shared;
pub mod skips;
mod terminal;
mod wait;

pub use case::Case;
pub use cgroup::Cgroup;
pub use disk::{Disk, Filesystem};
pub use doctor::DoctorOutput;
pub use finished::Finished;
pub use guard::Guard;
pub use mount::Mount;
pub use process::{Launch, Process};
pub use read_loop::ReadLoop;
pub use scratch::Scratch;
pub use setup::Setup;
pub use shared::{Role, Shared};
pub use skips::skip;
pub use terminal::Terminal;
pub use wait::{STEP_TIMEOUT, poll, wait_for, wait_until};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// The user and group `nobody`.
pub const NOBODY: u32 = 65534;
