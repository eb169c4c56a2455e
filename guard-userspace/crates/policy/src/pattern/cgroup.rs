//! The pattern of a `cgroup` or `unit` selector.

use std::fmt;

use guard_error::Failure;

use super::{
    glob,
    glob::{Glob, INVALID},
};

/// Matches a cgroup v2 path, and so selects that cgroup and its descendants.
#[derive(Clone, Debug, PartialEq)]
pub struct CgroupPattern {
    written: Box<str>,
    glob: Glob,
}

impl CgroupPattern {
    pub(crate) fn parse(text: &str) -> Result<Self, Failure> {
        let names = glob::split(text)?;
        if let ["sys", "fs", "cgroup", inside @ ..] = &names[..] {
            let inside = inside.strip_prefix(&["unified"]).unwrap_or(inside);
            return Err(Failure::new(
                INVALID,
                format_args!("`{text}` starts with the mount point of the cgroup tree"),
                format_args!(
                    "write the path as /proc/PID/cgroup shows it: `/{}`",
                    inside.join("/")
                ),
            ));
        }
        let pattern = Self {
            written: text.into(),
            glob: Glob::new(&names),
        };
        let cure = "name the workload's own cgroup, such as `/system.slice/agent*.service`";
        pattern.unless_whole_host(text, cure)
    }

    /// The cgroup of a systemd unit, in any slice. As for `systemctl`, a name with no suffix is
    /// a service. A template, such as `a@.service`, matches its instances.
    pub(crate) fn of_unit(name: &str) -> Result<Self, Failure> {
        let (stem, suffix) = match name.rsplit_once('.') {
            Some((stem, "service" | "scope" | "slice")) => (stem, ""),
            Some((_, "socket" | "timer" | "target" | "path")) => {
                let cause = format!("the unit `{name}` runs no program of its own");
                let cure = "name the `.service` that it starts";
                return Err(Failure::new(INVALID, cause, cure));
            }
            _ if name.ends_with('*') => (name, ""),
            _ => (name, ".service"),
        };
        let pattern = Self {
            written: name.into(),
            glob: Glob::new(&[glob::DEEP, &format!("{name}{suffix}").replace("@.", "@*.")]),
        };
        let cure = "name the workload's own unit, such as `agent*.service`";
        pattern.unless_whole_host(stem, cure)
    }

    fn unless_whole_host(self, stem: &str, cure: &str) -> Result<Self, Failure> {
        let is_root_slice = self.is_unit() && stem == "-";
        let names_nothing = is_root_slice || stem.bytes().all(|byte| b"/*?.".contains(&byte));
        if names_nothing || self.selects(b"/system.slice") && self.selects(b"/user.slice") {
            let kind = if self.is_unit() { "unit" } else { "cgroup" };
            let cause = format!("the {kind} `{self}` takes in the whole host");
            return Err(Failure::new("policy.whole-host", cause, cure));
        }
        Ok(self)
    }

    pub(crate) fn is_unit(&self) -> bool {
        !self.written.starts_with('/')
    }

    pub(crate) fn glob(&self) -> &Glob {
        &self.glob
    }

    /// Whether it matches the cgroup at `path`, or one of its ancestors.
    pub(crate) fn selects(&self, path: &[u8]) -> bool {
        let names: Vec<&[u8]> = path
            .split(|&byte| byte == b'/')
            .filter(|name| !name.is_empty())
            .collect();
        (1..=names.len()).any(|depth| self.glob.matches(&names[..depth]))
    }
}

impl fmt::Display for CgroupPattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.written)
    }
}
