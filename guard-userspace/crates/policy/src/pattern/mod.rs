//! Patterns for files and cgroups.
//!
//! A pattern that parses is one that the kernel side can match: see
//! `docs/patterns.md` for the language.

mod cgroup;
mod coverage;
mod device;
mod glob;
mod routes;
#[cfg(test)]
mod tests;

use std::fmt;

pub use self::{
    cgroup::CgroupPattern,
    coverage::meter_of,
    glob::{DEEP, Glob, may_be_pid},
    routes::{Fault, fault, resolve_aliases},
};
use crate::devices;

/// Why a pattern, or a limit on it, is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PatternError {
    pub code: &'static str,
    pub cause: String,
    pub cure: String,
}

impl PatternError {
    fn new(code: &'static str, cause: impl fmt::Display, cure: impl fmt::Display) -> Self {
        Self {
            code,
            cause: cause.to_string(),
            cure: cure.to_string(),
        }
    }

    fn invalid(cause: impl fmt::Display, cure: impl fmt::Display) -> Self {
        Self::new("policy.invalid-pattern", cause, cure)
    }

    fn unmatchable(cause: impl fmt::Display, cure: impl fmt::Display) -> Self {
        Self::new("policy.unenforceable-path", cause, cure)
    }
}

/// One entry of a rule's `paths`. It is displayed as it was written.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    written: Box<str>,
    /// With aliases resolved, and `self` replaced by `*`.
    glob: Glob,
    own_only: bool,
    /// It names [`Core`](crate::devices::Core) devices, and then stands for no others.
    core_only: bool,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, PatternError> {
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
        if let Some(fault) = fault(&names).or(text.ends_with('/').then_some(Fault::Folder)) {
            return Err(fault.explained(text));
        }
        let own_only = names.starts_with(&["proc", "self"]);
        if own_only {
            names[1] = "*";
        }
        let glob = Glob::new(&names);
        Ok(Self {
            written: text.into(),
            core_only: glob.is_under("dev") && device::core_in(&glob).next().is_some(),
            glob,
            own_only,
        })
    }

    pub fn glob(&self) -> &Glob {
        &self.glob
    }

    /// Whether it matches only in the `/proc/PID` folder of the reader itself.
    pub fn is_own_only(&self) -> bool {
        self.own_only
    }

    pub fn has_wildcard(&self) -> bool {
        self.written.contains(['*', '?'])
    }

    /// Whether it matches the file with these names; `own` says that the file
    /// is in the reader's own `/proc/PID` folder, or is its terminal.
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
    pub fn overlaps(&self, other: &Self) -> bool {
        if self.is_device() && other.is_device() {
            return other.core_devices().any(|core| self.has_core(core))
                || !self.core_only && !other.core_only && self.glob.overlaps(&other.glob);
        }
        self.reaches(&other.glob) && other.reaches(&self.glob)
    }

    fn is_within(&self, glob: &Glob) -> bool {
        glob.covers(&self.glob) || self.glob.for_process().is_some_and(|it| glob.covers(&it))
    }

    fn reaches(&self, glob: &Glob) -> bool {
        let names_no_process = || glob.names().get(1).is_some_and(|name| !may_be_pid(name));
        if self.own_only && names_no_process() {
            return false;
        }
        self.glob.overlaps(glob)
            || self.glob.for_threads().is_some_and(|it| it.overlaps(glob))
            || glob.for_threads().is_some_and(|it| it.overlaps(&self.glob))
    }

    fn has_core(&self, core: &devices::Core) -> bool {
        self.glob.matches(&[b"dev", core.name.as_bytes()])
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.written)
    }
}
