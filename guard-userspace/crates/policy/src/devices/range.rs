//! Ranges of device numbers.

use guard_common::matcher::identity::Device;

/// `/dev/tty` is always the caller's own terminal, so no rule matches it.
pub const CONTROLLING_TERMINAL: Device = Device::new(5, 0);
/// How many minors one major has.
pub const MINORS: u32 = 1 << 20;

/// Devices of one major whose minors follow each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceRange {
    pub first: Device,
    pub count: u32,
}

impl DeviceRange {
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
