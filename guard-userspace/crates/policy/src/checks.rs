//! The warnings that depend on where, and why, a policy is read.

use crate::devices::Inventory;

#[derive(Clone, Copy, Default)]
pub struct Checks {
    /// Warn of a policy that selects nothing.
    pub expects_workloads: bool,
    /// Warn of names that mean nothing on this host.
    pub host: Option<Host>,
}

/// What the parser may ask about the host. It asks only when a policy gives it cause.
#[derive(Clone, Copy)]
pub struct Host {
    pub has_user: fn(&str) -> bool,
    pub has_directory: fn(&str) -> bool,
    pub devices: fn() -> Inventory,
}
