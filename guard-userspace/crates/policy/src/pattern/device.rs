//! Which devices a pattern under `/dev` names.

use guard_common::matcher::identity::Device;

use super::{Fault, Glob, Pattern};
use crate::{
    devices,
    devices::{Core, FAMILIES, FOUND_ON_SOME_HOSTS, Inventory, Numbers},
};

/// How the names of disks start.
const DISKS: [&str; 13] = [
    "dm-", "hd", "loop", "md", "mmcblk", "nbd", "nvme", "ram", "sd", "sr", "vd", "xvd", "zram",
];
const DISK_FOLDERS: [&str; 3] = ["block", "disk", "mapper"];
const LINK_FOLDERS: [&str; 5] = ["by-id", "by-path", "serial", "v4l", "virtio-ports"];
const FOLDERS: [&str; 8] = ["bus", "char", "cpu", "dri", "input", "net", "pts", "snd"];

fn is_named(glob: &Glob, name: &str) -> bool {
    let names: Vec<_> = ["dev"]
        .into_iter()
        .chain(name.split('/'))
        .map(str::as_bytes)
        .collect();
    glob.matches(&names)
}

pub(super) fn core_in(glob: &Glob) -> impl Iterator<Item = &'static Core> {
    (devices::core().iter()).filter(|core| glob.matches(&[b"dev", core.name.as_bytes()]))
}

/// The devices of the catalogue, beyond the core, that a glob names.
fn fixed_in(glob: &Glob) -> Vec<Numbers> {
    let Some(name) = glob.names().get(1..).map(|names| names.join("/")) else {
        return Vec::new();
    };
    if let Some(numbers) = name.strip_prefix("char/") {
        return Numbers::parse(numbers).into_iter().collect();
    }
    if !name.contains(['*', '?']) {
        let number = devices::fixed_number(&name).filter(|_| core_in(glob).next().is_none());
        return number.into_iter().map(Numbers::one).collect();
    }
    let mut found = Vec::new();
    for family in &FAMILIES {
        let number = if family.is_numbered { "*" } else { "" };
        let all = Glob::fixed(&format!("/dev/{}{number}", family.prefix));
        if glob.covers(&all) {
            found.push(family.numbers);
        } else if glob.overlaps(&all) {
            let members = family.members().filter(|(name, _)| is_named(glob, name));
            found.extend(members.map(|(_, device)| Numbers::one(device)));
        }
    }
    found
}

/// Why these names beneath `/dev` can match no character device.
pub(super) fn fault(names: &[&str], glob: &Glob) -> Option<Fault> {
    let mistaken = |name: &str| {
        let is_close = |core: &&Core| strsim::osa_distance(&name.to_lowercase(), &core.name) <= 1;
        devices::core().iter().find(is_close)
    };
    match names {
        ["tty"] | ["char", "5:0"] => Some(Fault::Terminal),
        ["char", number] if Numbers::parse(number).is_some() => None,
        ["char", _, ..] => Some(Fault::DeviceNumber),
        _ if core_in(glob).next().is_some() || !fixed_in(glob).is_empty() => None,
        ["fd" | "stdin" | "stdout" | "stderr", ..] => Some(Fault::ProcessLink),
        [name] if FOLDERS.contains(name) => Some(Fault::Folder),
        [name, ..] if DISK_FOLDERS.contains(name) => Some(Fault::Disk),
        _ if names.iter().any(|name| LINK_FOLDERS.contains(name)) => Some(Fault::DeviceAlias),
        [name] if DISKS.iter().any(|start| name.starts_with(start)) => Some(Fault::Disk),
        [name] => mistaken(name).map(|core| Fault::Misspelled(&core.name)),
        _ => None,
    }
}

impl Pattern {
    pub fn is_device(&self) -> bool {
        self.glob.is_under("dev")
    }

    /// Lets a wildcard that takes in core devices stand for all others that fit it, too.
    pub fn widen(&mut self) {
        self.core_only = self.core_only
            && !self
                .glob
                .names()
                .iter()
                .any(|name| name.contains(['*', '?']));
    }

    pub fn core_devices(&self) -> impl Iterator<Item = &'static Core> {
        core_in(&self.glob)
    }

    /// The devices beyond the core that it names on a host.
    pub fn other_devices(&self, host: &Inventory) -> Vec<Numbers> {
        if self.core_only {
            return Vec::new();
        }
        let found = (host.found.iter()).filter(|(_, name)| is_named(&self.glob, name));
        let found = found.map(|(&device, _)| Numbers::one(device));
        fixed_in(&self.glob).into_iter().chain(found).collect()
    }

    /// Whether it is written as `/dev/char/MAJOR:MINOR`, and that stands for this device.
    pub fn has_number(&self, device: Device) -> bool {
        self.numbers().is_some_and(|it| it.contains(device))
    }

    fn numbers(&self) -> Option<Numbers> {
        match self.glob.names() {
            [dev, folder, number] if (&**dev, &**folder) == ("dev", "char") => {
                Numbers::parse(number)
            }
            _ => None,
        }
    }

    /// Whether it leaves out a device of this name while that is the reader's own.
    pub fn spares_own(&self, name: &str) -> bool {
        self.numbers().is_some() || devices::may_be_terminal(name)
    }

    /// Whether it names some device that is known without asking the host.
    pub fn is_familiar_device(&self) -> bool {
        self.core_devices().next().is_some()
            || !fixed_in(&self.glob).is_empty()
            || (FOUND_ON_SOME_HOSTS.iter()).any(|it| self.glob.overlaps(&Glob::fixed(it)))
    }

    /// `names` are those beneath `/dev`, and `own` says that it is the reader's terminal, or on its stdio.
    pub(super) fn matches_device(&self, names: &[&[u8]], own: bool) -> bool {
        let name = String::from_utf8_lossy(&names.join(&b'/')).into_owned();
        match names {
            [core] if devices::core_named(core).is_some() && is_named(&self.glob, &name) => true,
            _ if own && self.spares_own(&name) || self.core_only => false,
            _ if devices::fixed_number(&name).is_some_and(|it| self.has_number(it)) => true,
            [b"tty"] | [b"char", ..] => false,
            _ => is_named(&self.glob, &name),
        }
    }
}
