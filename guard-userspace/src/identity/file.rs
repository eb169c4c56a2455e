//! A pseudo-file, known both as the kernel knows it and as policies name it.

use std::fmt;

use guard_common::identity::{Device, Root};

use super::WATCHDOG_MAJOR;
use crate::{
    policy::{
        pattern::{self, Fault},
        tables::{Identity, devices},
    },
    text,
};

/// Stands for the number of the reader's own process, which is not known in
/// advance. No process has it, so no rule for one particular pid matches.
const SOME_PID: &str = "0";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub identity: Identity,
    /// Whether it is in the reader's own `/proc/PID` folder.
    pub own: bool,
    /// Where it conventionally lives.
    path: Vec<Vec<u8>>,
}

impl File {
    /// The file that conventionally lives at `path`, on this host or another,
    /// as an event names it. Nothing is looked up on disk.
    pub fn named(path: &str, own: bool) -> Result<Self, Fault> {
        let mut names = Vec::new();
        for name in path.split('/') {
            match name {
                "" | "." => {}
                ".." => drop(names.pop()),
                _ => names.push(name),
            }
        }
        let mut names = pattern::resolve_aliases(&names);
        if let Some(fault) = pattern::fault(&names) {
            return Err(fault);
        }
        let is_self = names.starts_with(&["proc", "self"]);
        if is_self {
            names[1] = SOME_PID;
        }
        let path: Vec<Vec<u8>> = names.into_iter().map(Vec::from).collect();
        Ok(Self {
            identity: identify(&path).ok_or(Fault::UnknownDevice)?,
            own: own || is_self,
            path,
        })
    }

    /// A character device of this host.
    pub(super) fn device(device: Device, watchdog_major: Option<u32>) -> Self {
        let path = devices::name(device, watchdog_major);
        Self {
            identity: Identity::Device(device),
            own: false,
            path: path.split('/').skip(1).map(Vec::from).collect(),
        }
    }

    /// The file at `inside`, from the root of a mounted filesystem.
    pub(super) fn within(root: Root, mut inside: Vec<Vec<u8>>, own: bool) -> Self {
        if own && let [pid, rest @ ..] = &mut inside[..] {
            if let [task, tid, ..] = rest
                && task == b"task"
                && tid == pid
            {
                *tid = SOME_PID.into();
            }
            *pid = SOME_PID.into();
        }
        let path = mount_names(root).map(Vec::from).chain(inside.clone());
        Self {
            path: path.collect(),
            identity: Identity::File(root, inside),
            own,
        }
    }

    pub fn names(&self) -> Vec<&[u8]> {
        self.path.iter().map(Vec::as_slice).collect()
    }

    /// Whether a cap can count its reads.
    pub fn is_counted(&self) -> bool {
        pattern::meter_of(&self.names()).is_some()
    }
}

fn mount_names(root: Root) -> impl Iterator<Item = &'static [u8]> {
    root.mount_point().split('/').skip(1).map(str::as_bytes)
}

fn identify(path: &[Vec<u8>]) -> Option<Identity> {
    let holds = |root: &Root| {
        path.iter()
            .take(mount_names(*root).count())
            .eq(mount_names(*root))
    };
    let roots = Root::ALL.into_iter().filter(holds);
    let root = roots.max_by_key(|root| root.mount_point().len())?;
    match (root, &path[mount_names(root).count()..]) {
        (Root::Device, [name]) => {
            let number = devices::named(name)?.number(Some(WATCHDOG_MAJOR))?;
            Some(Identity::Device(number))
        }
        (Root::Device | Root::Cgroup, _) => None,
        (root, inside) => Some(Identity::File(root, inside.to_vec())),
    }
}

/// The conventional path, as a rule would spell it.
impl fmt::Display for File {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, name) in self.path.iter().enumerate() {
            match depth {
                1 if self.own => out.write_str("/self")?,
                3 if self.own && self.path[2] == b"task" && name == SOME_PID.as_bytes() => {
                    out.write_str("/*")?;
                }
                _ => write!(out, "/{}", text::decode(name))?,
            }
        }
        Ok(())
    }
}
