//! The devices whose numbers this host has picked.

use std::{collections::BTreeMap, fs, path::Path};

use guard_common::identity::Device;
use procfs::Current;

use super::{Numbers, core, fixed_name};
use crate::text;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    /// The major of `/dev/watchdogN`, once a driver has loaded.
    pub watchdog_major: Option<u32>,
    /// The names under `/dev` of those that are not in the catalogue.
    pub found: BTreeMap<Device, String>,
}

impl Inventory {
    /// Asks sysfs, which a container shares with its host, and opens no device.
    pub fn of_host() -> Self {
        let drivers = procfs::Devices::current().map(|it| it.char_devices);
        let watchdog = drivers.iter().flatten().find(|it| it.name == "watchdog");
        Self::read(Path::new("/sys/dev/char"), watchdog.map(|it| it.major))
    }

    fn read(folder: &Path, watchdog_major: Option<u32>) -> Self {
        let named = |entry: fs::DirEntry| {
            let device = Numbers::parse(entry.file_name().to_str()?)?.first;
            if Some(device.major()) == watchdog_major || fixed_name(device).is_some() {
                return None;
            }
            let properties = text::decode(&fs::read(entry.path().join("uevent")).ok()?);
            let name = properties
                .lines()
                .find_map(|it| it.strip_prefix("DEVNAME="));
            Some((device, name?.to_owned()))
        };
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        Self {
            watchdog_major,
            found: entries.filter_map(named).collect(),
        }
    }

    /// A device's conventional path, or `/dev/char/MAJOR:MINOR` if it has none here.
    pub fn path_of(&self, device: Device) -> String {
        let watchdog = || {
            core()
                .iter()
                .find(|it| it.number(self.watchdog_major) == Some(device))
        };
        let name = fixed_name(device)
            .or_else(|| self.found.get(&device).cloned())
            .or_else(|| watchdog().map(|it| it.name.clone()));
        let number = || format!("char/{}:{}", device.major(), device.minor());
        format!("/dev/{}", name.unwrap_or_else(number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_is_named_by_the_catalogue_or_by_sysfs_or_by_its_number() {
        let folder = tempfile::tempdir().unwrap();
        for (number, name) in [
            ("251:0", "rtc0"),
            ("226:128", "dri/renderD128"),
            ("5:0", "tty"),
        ] {
            let device = folder.path().join(number);
            fs::create_dir(&device).unwrap();
            fs::write(device.join("uevent"), format!("MAJOR=1\nDEVNAME={name}\n")).unwrap();
        }
        let inventory = Inventory::read(folder.path(), Some(247));
        assert_eq!(inventory.found.len(), 2);
        for (major, minor, path) in [
            (1, 5, "/dev/zero"),
            (247, 3, "/dev/watchdog3"),
            (226, 128, "/dev/dri/renderD128"),
            (251, 1, "/dev/char/251:1"),
        ] {
            assert_eq!(inventory.path_of(Device::new(major, minor)), path);
        }
    }
}
