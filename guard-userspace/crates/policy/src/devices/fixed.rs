//! The devices whose names are known in advance, with the numbers that Linux assigns them.

use std::sync::LazyLock;

use guard_common::matcher::identity::Device;

use super::range::{CONTROLLING_TERMINAL, DeviceRange, MINORS};

/// The name, major and minor of each [`CoreDevice`] but the numbered watchdogs.
const CORE: [(&str, u32, u32); 16] = [
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("null", 1, 3),
    ("mem", 1, 1),
    ("kmem", 1, 2),
    ("port", 1, 4),
    ("kmsg", 1, 11),
    ("watchdog", 10, 130),
    ("nvram", 10, 144),
    ("hwrng", 10, 183),
    ("mcelog", 10, 227),
    ("hpet", 10, 228),
    ("snapshot", 10, 231),
    ("rfkill", 10, 242),
];

/// How many minors the watchdog core reserves under its dynamic major.
const WATCHDOGS: u32 = 32;
/// A wildcard that matches part of a family is tried on only this many members. The others can
/// still be named in full.
const MAX_LISTED: u32 = 1024;

/// The other devices that have one number everywhere, so that a rule holds before they are plugged in.
pub const FAMILIES: [DeviceFamily; 24] = [
    numbered("tty", 4, 0, 64),
    numbered("ttyS", 4, 64, 192),
    numbered("ttyUSB", 188, 0, 512),
    numbered("ttyACM", 166, 0, 256),
    numbered("rfcomm", 216, 0, 256),
    numbered("hvc", 229, 0, 8),
    numbered("pts/", 136, 0, MINORS),
    single("console", 5, 1),
    single("ptmx", 5, 2),
    numbered("input/js", 13, 0, 16),
    numbered("input/mouse", 13, 32, 31),
    single("input/mice", 13, 63),
    numbered("input/event", 13, 64, 32),
    single("psaux", 10, 1),
    single("net/tun", 10, 200),
    single("uinput", 10, 223),
    single("fuse", 10, 229),
    single("kvm", 10, 232),
    single("loop-control", 10, 237),
    single("vhost-net", 10, 238),
    single("uhid", 10, 239),
    single("vhost-vsock", 10, 241),
    // NVIDIA's driver keeps its devices out of sysfs.
    numbered("nvidia", 195, 0, 128),
    single("nvidiactl", 195, 255),
];

/// Common devices whose numbers must be looked up. Naming one that the host lacks gives no warning.
pub const FOUND_ON_SOME_HOSTS: [&str; 17] = [
    "/dev/cpu/*/cpuid",
    "/dev/dri/*",
    "/dev/gpiochip*",
    "/dev/hidraw*",
    "/dev/iio:device*",
    "/dev/input/*",
    "/dev/pps*",
    "/dev/ptp*",
    "/dev/rtc?*",
    "/dev/snd/*",
    "/dev/tty?*",
    "/dev/uio*",
    "/dev/usbmon*",
    "/dev/vga_arbiter",
    "/dev/vhci",
    "/dev/video*",
    "/dev/vport*",
];

/// One of the few devices that a broad wildcard such as `/dev/*` stands for.
#[derive(Debug)]
pub struct CoreDevice {
    pub name: String,
    /// `None` for the watchdogs' dynamic major.
    major: Option<u32>,
    minor: u32,
}

impl CoreDevice {
    /// Its number, unless it is a numbered watchdog and the host has none.
    pub fn number(&self, watchdog_major: Option<u32>) -> Option<Device> {
        Some(Device::new(self.major.or(watchdog_major)?, self.minor))
    }
}

pub fn core() -> &'static [CoreDevice] {
    static ALL: LazyLock<Vec<CoreDevice>> = LazyLock::new(|| {
        let fixed = CORE.map(|(name, major, minor)| CoreDevice {
            name: name.to_owned(),
            major: Some(major),
            minor,
        });
        let watchdogs = (0..WATCHDOGS).map(|minor| CoreDevice {
            name: format!("watchdog{minor}"),
            major: None,
            minor,
        });
        fixed.into_iter().chain(watchdogs).collect()
    });
    &ALL
}

pub fn core_named(name: &[u8]) -> Option<&'static CoreDevice> {
    core().iter().find(|it| it.name.as_bytes() == name)
}

/// One device, or a series such as `tty0` to `tty63`.
pub struct DeviceFamily {
    pub prefix: &'static str,
    pub is_numbered: bool,
    pub range: DeviceRange,
}

const fn numbered(prefix: &'static str, major: u32, minor: u32, count: u32) -> DeviceFamily {
    let first = Device::new(major, minor);
    DeviceFamily {
        prefix,
        is_numbered: true,
        range: DeviceRange { first, count },
    }
}

const fn single(name: &'static str, major: u32, minor: u32) -> DeviceFamily {
    DeviceFamily {
        is_numbered: false,
        ..numbered(name, major, minor, 1)
    }
}

impl DeviceFamily {
    /// Its first devices, with their names.
    pub fn members(&self) -> impl Iterator<Item = (String, Device)> {
        let indexes = 0..self.range.count.min(MAX_LISTED);
        let devices = indexes.map(|index| Device(self.range.first.0 + index));
        devices.filter_map(|device| Some((self.name_of(device)?, device)))
    }

    fn name_of(&self, device: Device) -> Option<String> {
        self.range.contains(device).then(|| match self.is_numbered {
            true => format!("{}{}", self.prefix, device.0 - self.range.first.0),
            false => self.prefix.to_owned(),
        })
    }

    fn number_of(&self, name: &str) -> Option<Device> {
        let index = name.strip_prefix(self.prefix)?.parse().unwrap_or(0);
        let device = Device(self.range.first.0.checked_add(index)?);
        (self.name_of(device)? == name).then_some(device)
    }
}

/// The device that has this name under `/dev` on every host.
pub fn fixed_number(name: &str) -> Option<Device> {
    match (core_named(name.as_bytes()), name.strip_prefix("char/")) {
        (Some(core), _) => core.number(None),
        (_, Some(number)) => {
            (DeviceRange::parse(number).filter(|it| it.count == 1)).map(|it| it.first)
        }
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

/// Whether a device may be a terminal, by its name under `/dev`. An unnamed device (`char/`) may be.
pub fn may_be_terminal(name: &str) -> bool {
    const PREFIXES: [&str; 9] = [
        "tty", "pts/", "ptmx", "console", "hvc", "hvsi", "rfcomm", "vport", "char/",
    ];
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
