//! From the names of character devices to their numbers, by which the kernel side knows them.

mod catalogue;
mod inventory;

use guard_common::matcher::identity::Device;

pub use self::{
    catalogue::{
        CONTROLLING_TERMINAL, Core, FAMILIES, FOUND_ON_SOME_HOSTS, core, core_named,
        may_be_terminal,
    },
    inventory::Inventory,
};

const MINORS: u32 = 1 << 20;

/// Devices of one major whose minors follow each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Numbers {
    pub first: Device,
    pub count: u32,
}

impl Numbers {
    pub fn one(first: Device) -> Self {
        Self { first, count: 1 }
    }

    /// From `MAJOR:MINOR` or `MAJOR:*`, as in `/dev/char`.
    pub fn parse(name: &str) -> Option<Self> {
        let (major, minor) = name.split_once(':')?;
        let major = (major.parse().ok()).filter(|major| (1..1 << 12).contains(major))?;
        if minor != "*" {
            let minor = minor.parse().ok().filter(|&minor| minor < MINORS)?;
            return Some(Self::one(Device::new(major, minor)));
        }
        let skipped = u32::from(major == CONTROLLING_TERMINAL.major());
        Some(Self {
            first: Device::new(major, skipped),
            count: MINORS - skipped,
        })
    }

    pub fn contains(self, device: Device) -> bool {
        device.0.wrapping_sub(self.first.0) < self.count
    }
}

/// The device that has this name under `/dev` on every host.
pub fn fixed_number(name: &str) -> Option<Device> {
    match (core_named(name.as_bytes()), name.strip_prefix("char/")) {
        (Some(core), _) => core.number(None),
        (_, Some(number)) => (Numbers::parse(number).filter(|it| it.count == 1)).map(|it| it.first),
        _ => FAMILIES.iter().find_map(|family| family.number_of(name)),
    }
}

/// The name under `/dev` that a device has on every host.
pub fn fixed_name(device: Device) -> Option<String> {
    if device == CONTROLLING_TERMINAL {
        return Some("tty".into());
    }
    let core = core().iter().find(|it| it.number(None) == Some(device));
    (core.map(|core| core.name.clone()))
        .or_else(|| FAMILIES.iter().find_map(|family| family.name_of(device)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fixed_names_and_numbers_lead_to_each_other() {
        for (name, major, minor) in [
            ("zero", 1, 5),
            ("tty63", 4, 63),
            ("ttyS0", 4, 64),
            ("console", 5, 1),
            ("pts/70000", 136, 70_000),
            ("input/mice", 13, 63),
            ("input/event3", 13, 67),
        ] {
            let device = Device::new(major, minor);
            assert_eq!(fixed_number(name), Some(device));
            assert_eq!(fixed_number(&format!("char/{major}:{minor}")), Some(device));
            assert_eq!(fixed_name(device).as_deref(), Some(name));
        }
        for name in ["tty64", "tty01", "tty+1", "rtc0", "char/0:1", "char/4:*"] {
            assert_eq!(fixed_number(name), None, "{name}");
        }
    }

    #[test]
    fn no_range_takes_in_the_controlling_terminal() {
        let range = Numbers::parse("5:*").unwrap();
        assert!(range.contains(Device::new(5, 1)) && !range.contains(CONTROLLING_TERMINAL));
        assert!(!range.contains(Device::new(6, 0)));
    }
}
