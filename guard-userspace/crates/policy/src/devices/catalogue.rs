//! The devices whose names are known in advance, with the numbers that Linux assigns them.

use std::sync::LazyLock;

use guard_common::matcher::identity::Device;

use super::{MINORS, Numbers};

/// `/dev/tty` is always the caller's own, so no rule takes it in.
pub const CONTROLLING_TERMINAL: Device = Device::new(5, 0);

/// Name, major and minor.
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
/// How many of a family a pattern can tell apart by wildcards. Each can be named in full.
const MAX_LISTED: u32 = 1024;

/// The other devices that have one number everywhere, so that a rule holds before they are plugged in.
pub const FAMILIES: [Family; 24] = [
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

/// Common devices whose numbers must be looked up. A host that lacks one is no sign of a typo.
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
pub struct Core {
    pub name: String,
    /// `None` for the watchdogs' dynamic major.
    major: Option<u32>,
    minor: u32,
}

impl Core {
    /// Its number, unless it is a numbered watchdog and the host has none.
    pub fn number(&self, watchdog_major: Option<u32>) -> Option<Device> {
        Some(Device::new(self.major.or(watchdog_major)?, self.minor))
    }
}

pub fn core() -> &'static [Core] {
    static ALL: LazyLock<Vec<Core>> = LazyLock::new(|| {
        let fixed = CORE.map(|(name, major, minor)| Core {
            name: name.to_owned(),
            major: Some(major),
            minor,
        });
        let watchdogs = (0..WATCHDOGS).map(|minor| Core {
            name: format!("watchdog{minor}"),
            major: None,
            minor,
        });
        fixed.into_iter().chain(watchdogs).collect()
    });
    &ALL
}

pub fn core_named(name: &[u8]) -> Option<&'static Core> {
    core().iter().find(|it| it.name.as_bytes() == name)
}

/// One device, or those that are named by a prefix and a number.
pub struct Family {
    pub prefix: &'static str,
    pub is_numbered: bool,
    pub numbers: Numbers,
}

const fn numbered(prefix: &'static str, major: u32, minor: u32, count: u32) -> Family {
    let first = Device::new(major, minor);
    Family {
        prefix,
        is_numbered: true,
        numbers: Numbers { first, count },
    }
}

const fn single(name: &'static str, major: u32, minor: u32) -> Family {
    Family {
        is_numbered: false,
        ..numbered(name, major, minor, 1)
    }
}

impl Family {
    /// Its first devices, with their names.
    pub fn members(&self) -> impl Iterator<Item = (String, Device)> {
        let indexes = 0..self.numbers.count.min(MAX_LISTED);
        let devices = indexes.map(|index| Device(self.numbers.first.0 + index));
        devices.filter_map(|device| Some((self.name_of(device)?, device)))
    }

    pub(super) fn name_of(&self, device: Device) -> Option<String> {
        self.numbers
            .contains(device)
            .then(|| match self.is_numbered {
                true => format!("{}{}", self.prefix, device.0 - self.numbers.first.0),
                false => self.prefix.to_owned(),
            })
    }

    pub(super) fn number_of(&self, name: &str) -> Option<Device> {
        let index = name.strip_prefix(self.prefix)?.parse().unwrap_or(0);
        let device = Device(self.numbers.first.0.checked_add(index)?);
        (self.name_of(device)? == name).then_some(device)
    }
}

/// Whether a device may be somebody's terminal, by its name under `/dev`. One with no name may.
pub fn may_be_terminal(name: &str) -> bool {
    const STARTS: [&str; 9] = [
        "tty", "pts/", "ptmx", "console", "hvc", "hvsi", "rfcomm", "vport", "char/",
    ];
    STARTS.iter().any(|start| name.starts_with(start))
}
