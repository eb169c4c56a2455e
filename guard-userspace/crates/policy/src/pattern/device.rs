//! Which devices a glob under `/dev` names.

use super::{glob::Glob, unmatchable::Unmatchable};
use crate::{
    devices,
    devices::{CoreDevice, DeviceRange, FAMILIES},
};

/// The prefixes of disks' names.
const DISKS: [&str; 13] = [
    "dm-", "hd", "loop", "md", "mmcblk", "nbd", "nvme", "ram", "sd", "sr", "vd", "xvd", "zram",
];
const DISK_DIRS: [&str; 3] = ["block", "disk", "mapper"];
/// Directories of udev's symlinks.
const LINK_DIRS: [&str; 5] = ["by-id", "by-path", "serial", "v4l", "virtio-ports"];
const DIRS: [&str; 8] = ["bus", "char", "cpu", "dri", "input", "net", "pts", "snd"];

/// `name` is relative to `/dev`.
pub fn is_named(glob: &Glob, name: &str) -> bool {
    let names = ["dev"].into_iter().chain(name.split('/'));
    glob.matches(&Vec::from_iter(names.map(str::as_bytes)))
}

pub fn core_in(glob: &Glob) -> impl Iterator<Item = &'static CoreDevice> {
    (devices::core().iter()).filter(|core| glob.matches(&[b"dev", core.name.as_bytes()]))
}

/// The devices with fixed numbers that a glob names, other than core devices.
pub fn fixed_in(glob: &Glob) -> Vec<DeviceRange> {
    let Some(name) = glob.names().get(1..).map(|names| names.join("/")) else {
        return Vec::new();
    };
    if let Some(numbers) = name.strip_prefix("char/") {
        return DeviceRange::parse(numbers).into_iter().collect();
    }
    if !name.contains(['*', '?']) {
        let number = devices::fixed_number(&name).filter(|_| core_in(glob).next().is_none());
        return number.into_iter().map(DeviceRange::one).collect();
    }
    let mut found = Vec::new();
    for family in &FAMILIES {
        let number = if family.is_numbered { "*" } else { "" };
        let all = Glob::fixed(&format!("/dev/{}{number}", family.prefix));
        if glob.covers(&all) {
            found.push(family.range);
        } else if glob.overlaps(&all) {
            let members = family.members().filter(|(name, _)| is_named(glob, name));
            found.extend(members.map(|(_, device)| DeviceRange::one(device)));
        }
    }
    found
}

/// Why these names beneath `/dev` can match no character device.
pub fn why_unmatchable(names: &[&str]) -> Option<Unmatchable> {
    let glob = &Glob::new(&[&["dev"], names].concat());
    let similar_device = |name: &str| {
        let is_close =
            |core: &&CoreDevice| strsim::osa_distance(&name.to_lowercase(), &core.name) <= 1;
        devices::core().iter().find(is_close)
    };
    match names {
        ["tty"] | ["char", "5:0"] => Some(Unmatchable::Terminal),
        ["char", number] if DeviceRange::parse(number).is_some() => None,
        ["char", _, ..] => Some(Unmatchable::DeviceNumber),
        _ if core_in(glob).next().is_some() || !fixed_in(glob).is_empty() => None,
        ["fd" | "stdin" | "stdout" | "stderr", ..] => Some(Unmatchable::ProcessLink),
        [name] if DIRS.contains(name) => Some(Unmatchable::Directory),
        [name, ..] if DISK_DIRS.contains(name) => Some(Unmatchable::Disk),
        _ if names.iter().any(|name| LINK_DIRS.contains(name)) => Some(Unmatchable::DeviceAlias),
        [name] if DISKS.iter().any(|start| name.starts_with(start)) => Some(Unmatchable::Disk),
        [name] => similar_device(name).map(|core| Unmatchable::Misspelled(&core.name)),
        _ => None,
    }
}
