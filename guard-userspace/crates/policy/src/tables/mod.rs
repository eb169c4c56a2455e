//! Compiles policies into the table that the kernel reads, whose format is
//! described in [`guard_common::matcher::table`].
//!
//! Patterns go into a trie ([`nfa`]), which is made deterministic ([`dfa`]) and packed
//! ([`pack`]). The limits that all policies put on the files of each final state are merged
//! in advance ([`file_rules`]), so that no LSM hook ever loops over rules.

mod budget;
mod compiled;
mod dfa;
mod file_rules;
mod files;
mod ids;
mod internal;
mod limit_lists;
mod nfa;
mod pack;
mod records;
mod selectors;
#[cfg(test)]
pub mod tests;

use std::time::Duration;

use guard_common::matcher::{
    identity::PathRoot,
    policy_set::{MAX_POLICIES, PolicySet},
    table::{TASK_ENV_WORDS, header},
};
use guard_error::Failure;

pub(crate) use self::ids::{policy_id, rule_id};
use self::{budget::MAX_WORDS, dfa::Dfa, records::TableRecords};
pub use self::{
    compiled::{Compiled, FileKey},
    internal::probe,
};
use crate::{
    devices::Inventory,
    model::{Mode, Policy},
};

/// What the table depends on besides the policies.
#[derive(Clone, Debug, Default)]
pub struct CompileOptions {
    pub devices: Inventory,
    pub audit_all: bool,
    /// How long `baseline` applies to a container whose labels are not yet known.
    pub hold: Option<Duration>,
    /// The guard follows pods or containers. A label can give them any tag, so cgroups always matter.
    pub containers: bool,
}

pub fn compile(loaded: &[Policy], options: &CompileOptions) -> Result<Compiled, Failure> {
    let policies = with_internal(loaded, options)?;
    ids::check_distinct(&policies)?;

    let (mut records, mut dfa) = (TableRecords::new(), Dfa::new());
    let mut starts = files::add(&policies, &options.devices, &mut dfa, &mut records)?;
    starts[PathRoot::Cgroup as usize] = selectors::add_cgroups(&policies, &mut dfa, &mut records)?;
    write_policies(&policies, &mut records);
    records.set(header::SELECTS, selectors::kinds(&policies));
    if options.containers {
        records.set(header::SELECTS, header::SELECTS_CGROUPS);
    }
    if let Some(hold) = options.hold {
        let nanos = u64::try_from(hold.as_nanos()).unwrap_or(u64::MAX);
        records.set(header::HOLD_NS, nanos);
        records.set(header::HOLD_POLICY, policies.len() as u64 - 1);
        records.set(header::SELECTS, header::SELECTS_CGROUPS);
    }

    let mut words = records.into_words();
    let offsets = pack::append(&dfa, &mut words);
    for (word, start) in words[header::STARTS as usize..].iter_mut().zip(starts) {
        *word = offsets[start as usize].into();
    }
    if let Some(last) = loaded.last().filter(|_| words.len() > MAX_WORDS) {
        return Err(budget::too_complex(&last.place, &last.name));
    }
    Ok(Compiled {
        words,
        selections: selectors::by_key(&policies),
        policies,
        devices: options.devices.clone(),
        loaded: loaded.len(),
    })
}

/// The operator's policies between the guard's own, each at its index in the table.
fn with_internal(loaded: &[Policy], options: &CompileOptions) -> Result<Vec<Policy>, Failure> {
    if let Some(extra) = loaded.get(MAX_POLICIES) {
        return Err(Failure::new(
            "policy.too-many-policies",
            format_args!("{}: more than {MAX_POLICIES} policies", extra.place),
            "merge policies that have the same rules: one policy can list many workloads",
        ));
    }
    let mut policies = vec![internal::probe_policy()?];
    policies.extend_from_slice(loaded);
    if options.hold.is_some() {
        policies.push(internal::hold());
    }
    if options.audit_all {
        for policy in &mut policies[1..] {
            policy.mode = Mode::Audit;
        }
    }
    Ok(policies)
}

/// Writes each policy's id, mode and `taskEnv`.
fn write_policies(policies: &[Policy], records: &mut TableRecords) {
    let mut audited = PolicySet::EMPTY;
    let mut descriptions = Vec::with_capacity(policies.len());
    for (index, policy) in (0..).zip(policies) {
        if policy.mode == Mode::Audit {
            audited.insert(index);
        }
        let task_env = match &policy.task_env {
            Some(name) => records.intern(&encode_task_env(name)),
            None => 0,
        };
        descriptions.push(u64::from(task_env) << 32 | u64::from(policy_id(policy)));
    }
    let descriptions = records.intern(&descriptions);
    records.set(header::POLICIES, descriptions.into());
    for (offset, group) in (header::AUDITED..).zip(audited.0) {
        records.set(offset, group);
    }
}

/// `NAME=`, padded with zeros. The parser has refused any name that would not fit.
fn encode_task_env(name: &str) -> Vec<u64> {
    let mut bytes = format!("{name}=").into_bytes();
    bytes.resize(8 * TASK_ENV_WORDS as usize, 0);
    let (words, _) = bytes.as_chunks();
    words.iter().copied().map(u64::from_le_bytes).collect()
}
