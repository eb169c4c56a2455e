//! The pattern of a rule's `paths`: what it matches, and how two patterns relate.

use std::{fmt, sync::LazyLock};

use guard_common::matcher::identity::{Device, PathRoot};
use guard_error::Failure;

use super::{
    canonical::{resolve_aliases, why_unmatchable},
    device::{core_in, fixed_in, is_named},
    glob,
    glob::{Glob, may_be_pid},
    unmatchable::Unmatchable,
};
use crate::{
    devices,
    devices::{CoreDevice, DeviceRange, FOUND_ON_SOME_HOSTS, Inventory},
};

/// Everything beneath each root's mount point.
static TREES: LazyLock<Vec<(PathRoot, Glob)>> = LazyLock::new(|| {
    let roots = PathRoot::ALL
        .into_iter()
        .filter(|root| *root != PathRoot::Cgroup);
    let tree = |root: PathRoot| (root, Glob::fixed(&format!("{}/**", root.mount_point())));
    roots.map(tree).collect()
});

/// One entry of a rule's `paths`. It is displayed as it was written.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    written: Box<str>,
    /// With aliases resolved, and `self` replaced by `*`.
    glob: Glob,
    own_only: bool,
    /// It matches a [`CoreDevice`], and therefore no device outside that set.
    core_only: bool,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        let names = glob::split(text)?;
        let mut names = resolve_aliases(&names);
        let fixed_name = match names[..] {
            ["dev", "char", _] => {
                devices::fixed_number(&names[1..].join("/")).and_then(devices::fixed_name)
            }
            _ => None,
        };
        if let Some(name) = &fixed_name {
            names.splice(1.., name.split('/'));
        }
        if let Some(reason) =
            why_unmatchable(&names).or(text.ends_with('/').then_some(Unmatchable::Directory))
        {
            return Err(reason.failure(text));
        }
        let own_only = names.starts_with(&["proc", "self"]);
        if own_only {
            names[1] = "*";
        }
        let glob = Glob::new(&names);
        Ok(Self {
            written: text.into(),
            core_only: glob.is_under("dev") && core_in(&glob).next().is_some(),
            glob,
            own_only,
        })
    }

    /// A pattern written in this crate, which needs no checking.
    pub(super) fn fixed(text: &str) -> Self {
        Self {
            written: text.into(),
            glob: Glob::fixed(text),
            own_only: false,
            core_only: false,
        }
    }

    /// The filesystems on which it may match a file.
    pub(crate) fn roots(&self) -> impl Iterator<Item = PathRoot> {
        // A pattern that lies wholly inside one mount cannot match the filesystems above that mount.
        let depth = |tree: &Glob| tree.names().len();
        let enclosing = TREES.iter().filter(|(_, tree)| tree.covers(&self.glob));
        let innermost = enclosing.map(|(_, tree)| depth(tree)).max().unwrap_or(0);
        TREES
            .iter()
            .filter(move |(_, tree)| depth(tree) >= innermost && tree.overlaps(&self.glob))
            .map(|(root, _)| *root)
    }

    pub(crate) fn glob(&self) -> &Glob {
        &self.glob
    }

    /// Whether it matches only in the `/proc/PID` directory of the reader itself.
    pub(crate) fn is_own_only(&self) -> bool {
        self.own_only
    }

    pub(crate) fn has_wildcard(&self) -> bool {
        self.written.contains(['*', '?'])
    }

    /// Whether it matches the file with these names; `own` says that the file
    /// is in the reader's own `/proc/PID` directory, or is its terminal.
    pub fn matches(&self, path: &[&[u8]], own: bool) -> bool {
        if let [b"dev", names @ ..] = path {
            return self.is_device() && self.matches_device(names, own);
        }
        (own || !self.own_only)
            && (self.glob.matches(path)
                || matches!(path, [proc @ b"proc", pid, b"task", _, rest @ ..]
                    if !rest.is_empty() && self.glob.matches(&[&[*proc, *pid], rest].concat())))
    }

    /// Whether this is sure to match every file that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        if self.is_device() && other.is_device() {
            return other.core_devices().all(|core| self.has_core(core))
                && (other.core_only || !self.core_only && self.glob.covers(&other.glob));
        }
        (other.own_only || !self.own_only) && other.is_within(&self.glob)
    }

    /// Whether some path, of a file that may or may not exist, matches both.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        if self.is_device() && other.is_device() {
            return other.core_devices().any(|core| self.has_core(core))
                || !self.core_only && !other.core_only && self.glob.overlaps(&other.glob);
        }
        self.may_share_a_file(&other.glob) && other.may_share_a_file(&self.glob)
    }

    /// Whether `glob` matches all of its files, counting a thread's file as its process's.
    fn is_within(&self, glob: &Glob) -> bool {
        glob.covers(&self.glob) || self.glob.for_process().is_some_and(|it| glob.covers(&it))
    }

    fn may_share_a_file(&self, glob: &Glob) -> bool {
        let names_no_process = || glob.names().get(1).is_some_and(|name| !may_be_pid(name));
        if self.own_only && names_no_process() {
            return false;
        }
        self.glob.overlaps(glob)
            || self.glob.for_threads().is_some_and(|it| it.overlaps(glob))
            || glob.for_threads().is_some_and(|it| it.overlaps(&self.glob))
    }

    fn has_core(&self, core: &CoreDevice) -> bool {
        self.glob.matches(&[b"dev", core.name.as_bytes()])
    }
}

/// Patterns under `/dev`.
impl Pattern {
    pub(crate) fn is_device(&self) -> bool {
        self.glob.is_under("dev")
    }

    /// Lets a wildcard that matches core devices also match every other device whose name fits.
    pub(crate) fn widen(&mut self) {
        self.core_only &= !self.glob.names().iter().any(|it| it.contains(['*', '?']));
    }

    pub(crate) fn core_devices(&self) -> impl Iterator<Item = &'static CoreDevice> {
        core_in(&self.glob)
    }

    /// The devices that it names on a host, other than core devices.
    pub(crate) fn other_devices(&self, host: &Inventory) -> Vec<DeviceRange> {
        if self.core_only {
            return Vec::new();
        }
        let found = (host.found.iter()).filter(|(_, name)| is_named(&self.glob, name));
        let found = found.map(|(&device, _)| DeviceRange::one(device));
        fixed_in(&self.glob).into_iter().chain(found).collect()
    }

    /// Whether it is written as `/dev/char/MAJOR:MINOR`, and that stands for this device.
    pub(crate) fn has_number(&self, device: Device) -> bool {
        self.range().is_some_and(|it| it.contains(device))
    }

    fn range(&self) -> Option<DeviceRange> {
        match self.glob.names() {
            [dev, dir, number] if (&**dev, &**dir) == ("dev", "char") => DeviceRange::parse(number),
            _ => None,
        }
    }

    /// Whether it does not match the device `name` while that is the reader's terminal or stdio.
    pub(crate) fn exempts_own(&self, name: &str) -> bool {
        self.range().is_some() || devices::may_be_terminal(name)
    }

    /// Whether it names some device that is known without asking the host.
    pub(crate) fn is_well_known_device(&self) -> bool {
        self.core_devices().next().is_some()
            || !fixed_in(&self.glob).is_empty()
            || (FOUND_ON_SOME_HOSTS.iter()).any(|it| self.glob.overlaps(&Glob::fixed(it)))
    }

    /// `names` are relative to `/dev`. `own` says that the device is the reader's terminal or stdio.
    fn matches_device(&self, names: &[&[u8]], own: bool) -> bool {
        let name = String::from_utf8_lossy(&names.join(&b'/')).into_owned();
        match names {
            [core] if devices::core_named(core).is_some() && is_named(&self.glob, &name) => true,
            _ if own && self.exempts_own(&name) || self.core_only => false,
            _ if devices::fixed_number(&name).is_some_and(|it| self.has_number(it)) => true,
            [b"tty"] | [b"char", ..] => false,
            _ => is_named(&self.glob, &name),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.written)
    }
}
