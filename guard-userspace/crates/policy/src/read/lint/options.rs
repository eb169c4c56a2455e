//! Turns on the warnings that depend on where, and why, a policy is read.

use crate::devices::Inventory;

#[derive(Clone, Copy, Default)]
pub struct LintOptions {
    /// Warn of a policy that has no `workloads`.
    pub expects_workloads: bool,
    /// Warn of users, devices and paths that match nothing on this host.
    pub host: Option<HostQueries>,
}

/// Look-ups on the host. They are functions so that they run only if a policy needs them.
#[derive(Clone, Copy)]
pub struct HostQueries {
    pub has_user: fn(&str) -> bool,
    pub has_directory: fn(&str) -> bool,
    pub devices: fn() -> Inventory,
}
