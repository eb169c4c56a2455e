//! Compiles policies into the table that the kernel reads, whose format is
//! described in [`guard_common::matcher::table`].
//!
//! Patterns go into a trie ([`nfa`]), which is made deterministic ([`dfa`]) and
//! packed ([`pack`]). What all policies say about each final state is worked
//! out here ([`rulings`]), so no hook ever loops over rules.

mod budget;
mod dfa;
mod files;
mod ids;
mod internal;
mod lists;
mod lookup;
mod nfa;
mod pack;
mod rulings;
mod selectors;
#[cfg(test)]
pub mod tests;
mod words;

use std::{collections::HashMap, time::Duration};

use guard_common::matcher::{
    identity::Root,
    subject::{MAX_POLICIES, PolicySet, Selection},
    table::{TASK_ENV_WORDS, header},
};
use guard_error::Failure;

use self::{dfa::Dfa, words::Words};
pub use self::{
    ids::{policy_id, rule_id},
    internal::probe,
    lookup::FileKey,
};
use crate::{
    devices::Inventory,
    model::{Mode, Policy},
};

/// What the table depends on besides the policies.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub devices: Inventory,
    pub audit_all: bool,
    /// How long an unknown container is held to `baseline`.
    pub hold: Option<Duration>,
    /// Pods or containers are followed, and a label can give one any tag.
    pub containers: bool,
}

#[derive(Clone, Debug)]
pub struct Compiled {
    pub words: Vec<u64>,
    /// What each tag and executable key, and the probe's, selects.
    pub selections: Vec<(u64, Selection)>,
    /// By index and in their effective mode: the probe's, the operator's, and
    /// then the hold's.
    pub policies: Vec<Policy>,
    /// The host's devices, as the table knows them.
    pub devices: Inventory,
    loaded: usize,
}

impl Compiled {
    /// The operator's policies, with their indexes.
    pub fn loaded(&self) -> impl Iterator<Item = (u32, &Policy)> {
        (0..).zip(&self.policies).skip(1).take(self.loaded)
    }

    /// Its own selections merged with `facts`, which only the host knows.
    pub fn selections_with(
        &self,
        facts: impl IntoIterator<Item = (u64, Selection)>,
    ) -> HashMap<u64, Selection> {
        let mut merged = HashMap::<u64, Selection>::new();
        for (fact, selection) in self.selections.iter().copied().chain(facts) {
            merged.entry(fact).or_default().add_all(&selection);
        }
        merged
    }
}

pub fn compile(loaded: &[Policy], options: &Options) -> Result<Compiled, Failure> {
    let policies = indexed(loaded, options)?;
    ids::check_distinct(&policies)?;

    let (mut records, mut dfa) = (Words::new(), Dfa::new());
    let mut starts = files::add(&policies, &options.devices, &mut dfa, &mut records)?;
    starts[Root::Cgroup as usize] = selectors::add_cgroups(&policies, &mut dfa, &mut records)?;
    describe(&policies, &mut records)?;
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

/// The longest table: 8 MiB.
pub const MAX_WORDS: usize = 1 << 20;

fn indexed(loaded: &[Policy], options: &Options) -> Result<Vec<Policy>, Failure> {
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
fn describe(policies: &[Policy], records: &mut Words) -> Result<(), Failure> {
    let mut audited = PolicySet::EMPTY;
    let mut descriptions = Vec::with_capacity(policies.len());
    for (index, policy) in (0..).zip(policies) {
        if policy.mode == Mode::Audit {
            audited.insert(index);
        }
        let task_env = match &policy.task_env {
            Some(name) => records.intern(&spell_task_env(name, policy)?),
            None => 0,
        };
        descriptions.push(u64::from(task_env) << 32 | u64::from(policy_id(policy)));
    }
    let descriptions = records.intern(&descriptions);
    records.set(header::POLICIES, descriptions.into());
    for (offset, group) in (header::AUDITED..).zip(audited.0) {
        records.set(offset, group);
    }
    Ok(())
}

fn spell_task_env(name: &str, policy: &Policy) -> Result<Vec<u64>, Failure> {
    let mut bytes = [0; 8 * TASK_ENV_WORDS as usize];
    if name.len() >= bytes.len() {
        return Err(Failure::new(
            "policy.invalid-value",
            format_args!("{}: the name in `taskEnv` is too long", policy.place),
            format_args!("keep it under {} bytes", bytes.len()),
        ));
    }
    bytes[..name.len()].copy_from_slice(name.as_bytes());
    bytes[name.len()] = b'=';
    let (words, _) = bytes.as_chunks();
    Ok(words.iter().copied().map(u64::from_le_bytes).collect())
}
