//! Patterns for files and cgroups. `docs/reference/policy.md` describes the language.
//!
//! Parsing refuses a pattern that could never match, so that no rule loads and then protects nothing.

mod canonical;
mod cgroup;
mod counters;
mod device;
mod file;
mod glob;
#[cfg(test)]
mod tests;
mod unmatchable;

pub(crate) use self::{
    canonical::{resolve_aliases, why_unmatchable},
    counters::read_counter_of,
    glob::{DEEP, Glob, may_be_pid},
    unmatchable::directory_cure,
};
pub use self::{cgroup::CgroupPattern, file::Pattern, unmatchable::Unmatchable};
