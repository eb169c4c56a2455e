//! The probe: this binary, run again as a child process. It makes the system calls that a test
//! asks for, and reports their results.

mod channel;
mod client;
mod confinement;
mod descendants;
mod environment;
mod load;
mod protocol;
mod reading;
mod server;

pub use client::Probe;
pub use environment::set_user;
pub use protocol::{Confinement, Descendant, Outcome, Plan, Request, Way};
pub use server::serve;

/// The first argument that turns this binary into a probe.
pub const FLAG: &str = "--probe";
