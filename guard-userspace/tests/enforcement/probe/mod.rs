//! The probe: this binary, run again as a puppet that makes the system calls
//! that a test asks for and reports what came of them.

mod channel;
mod client;
mod confinement;
mod descent;
mod load;
mod protocol;
mod reading;
mod server;
mod surroundings;

pub use client::Probe;
pub use protocol::{Confinement, Descent, Outcome, Plan, Request, Way};
pub use server::serve;
pub use surroundings::set_user;

/// The first argument that turns this binary into a probe.
pub const FLAG: &str = "--probe";
