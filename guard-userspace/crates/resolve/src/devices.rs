//! Lists the character devices whose numbers this host has picked.

use std::{fs, path::Path};

use guard_policy::devices::{DeviceRange, Inventory, fixed_name};
use procfs::Current;

/// Opens no device. It reads sysfs and not `/dev`, because a container shares sysfs with its host.
pub fn inventory() -> Inventory {
    let drivers = procfs::Devices::current().map(|it| it.char_devices);
    let watchdog = drivers.iter().flatten().find(|it| it.name == "watchdog");
    scan(Path::new("/sys/dev/char"), watchdog.map(|it| it.major))
}

fn scan(dir: &Path, watchdog_major: Option<u32>) -> Inventory {
    let number_and_name = |entry: fs::DirEntry| {
        let device = DeviceRange::parse(entry.file_name().to_str()?)?.first;
        if Some(device.major()) == watchdog_major || fixed_name(device).is_some() {
            return None;
        }
        let uevent = guard_text::decode(&fs::read(entry.path().join("uevent")).ok()?);
        let name = uevent.lines().find_map(|it| it.strip_prefix("DEVNAME="))?;
        Some((device, name.to_owned()))
    };
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    Inventory {
        watchdog_major,
        found: entries.filter_map(number_and_name).collect(),
    }
}

#[cfg(test)]
mod tests {
    use guard_common::matcher::identity::Device;

    use super::*;

    #[test]
    fn a_device_is_named_by_its_fixed_name_or_by_sysfs_or_by_its_number() {
        let dir = tempfile::tempdir().unwrap();
        for (number, name) in [
            ("251:0", "rtc0"),
            ("226:128", "dri/renderD128"),
            ("5:0", "tty"),
        ] {
            let device = dir.path().join(number);
            fs::create_dir(&device).unwrap();
            fs::write(device.join("uevent"), format!("MAJOR=1\nDEVNAME={name}\n")).unwrap();
        }
        let inventory = scan(dir.path(), Some(247));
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
