//! The devices whose numbers this host has picked.

use std::collections::BTreeMap;

use guard_common::matcher::identity::Device;

use super::fixed::{CoreDevice, core, fixed_name};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    /// The major of `/dev/watchdogN`, once a driver has loaded.
    pub watchdog_major: Option<u32>,
    /// The names under `/dev` of the devices that have no fixed number.
    pub found: BTreeMap<Device, String>,
}

impl Inventory {
    /// A device's conventional path, or `/dev/char/MAJOR:MINOR` if it has none here.
    pub fn path_of(&self, device: Device) -> String {
        let is_watchdog = |it: &&CoreDevice| it.number(self.watchdog_major) == Some(device);
        let name = fixed_name(device)
            .or_else(|| self.found.get(&device).cloned())
            .or_else(|| core().iter().find(is_watchdog).map(|it| it.name.clone()));
        let number = || format!("char/{}:{}", device.major(), device.minor());
        format!("/dev/{}", name.unwrap_or_else(number))
    }
}
