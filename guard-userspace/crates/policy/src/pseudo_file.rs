//! A pseudo-file by its conventional path: where it is on a usual host, whatever mount or link
//! led to it. Patterns are matched against that path.

use std::fmt;

use guard_common::matcher::identity::{Device, PathRoot};
use serde::{Deserialize, Serialize};

use crate::{
    devices,
    devices::Inventory,
    pattern,
    pattern::{Pattern, Unmatchable},
};

/// Stands for the number of the reader's own process, which is not known in
/// advance. No process has it, so no rule for one particular pid matches.
const SOME_PID: &str = "0";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PseudoFile {
    /// The device number, for a device of this host.
    number: Option<u32>,
    /// Whether it is in the reader's own `/proc/PID` directory.
    pub own: bool,
    /// The components of the conventional path.
    path: Vec<Vec<u8>>,
}

impl PseudoFile {
    /// The file that conventionally lives at `path`, on this host or another,
    /// as an event names it. Nothing is looked up on disk.
    pub fn named(path: &str, own: bool) -> Result<Self, Unmatchable> {
        let mut names = Vec::new();
        for name in path.split('/') {
            match name {
                "" | "." => {}
                ".." => drop(names.pop()),
                _ => names.push(name),
            }
        }
        let mut names = pattern::resolve_aliases(&names);
        if let Some(reason) = pattern::why_unmatchable(&names) {
            return Err(reason);
        }
        let is_self = names.starts_with(&["proc", "self"]);
        if is_self {
            names[1] = SOME_PID;
        }
        Ok(Self {
            number: None,
            own: own || is_self,
            path: names.into_iter().map(Vec::from).collect(),
        })
    }

    /// A character device of this host.
    pub fn device(device: Device, host: &Inventory) -> Self {
        let path = host.path_of(device);
        Self {
            number: Some(device.0),
            own: false,
            path: path.split('/').skip(1).map(Vec::from).collect(),
        }
    }

    /// The file at `inside`, from the root of a mounted filesystem.
    pub fn within(root: PathRoot, mut inside: Vec<Vec<u8>>, own: bool) -> Self {
        if own && let [pid, rest @ ..] = &mut inside[..] {
            if let [task, tid, ..] = rest
                && task == b"task"
                && tid == pid
            {
                *tid = SOME_PID.into();
            }
            *pid = SOME_PID.into();
        }
        let mount_point = root.mount_point().split('/').skip(1).map(Vec::from);
        Self {
            path: mount_point.chain(inside).collect(),
            number: None,
            own,
        }
    }

    pub fn names(&self) -> Vec<&[u8]> {
        self.path.iter().map(Vec::as_slice).collect()
    }

    pub fn is_matched_by(&self, pattern: &Pattern) -> bool {
        pattern.matches(&self.names(), self.own)
            || self.number.is_some_and(|it| pattern.has_number(Device(it)))
    }

    /// Whether it may be a terminal. Rules do not apply to the reader's own terminal.
    pub fn may_be_terminal(&self) -> bool {
        (self.to_string().strip_prefix("/dev/")).is_some_and(devices::may_be_terminal)
    }

    /// Whether a cap can count its reads.
    pub fn is_counted(&self) -> bool {
        pattern::read_counter_of(&self.names()).is_some()
    }
}

/// The conventional path, as a rule would write it.
impl fmt::Display for PseudoFile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, name) in self.path.iter().enumerate() {
            match depth {
                1 if self.own => out.write_str("/self")?,
                3 if self.own && self.path[2] == b"task" && name == SOME_PID.as_bytes() => {
                    out.write_str("/*")?;
                }
                _ => write!(out, "/{}", guard_text::decode(name))?,
            }
        }
        Ok(())
    }
}
