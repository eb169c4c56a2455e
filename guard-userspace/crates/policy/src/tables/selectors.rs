//! Compiles selectors: which policies a tag, an executable or a cgroup's path includes or excludes.

use std::collections::BTreeMap;

use guard_common::matcher::{
    keys::{PROBE_KEY, executable_key, tag_key},
    policy_set::PROBE_POLICY,
    selection::Selection,
    table::header,
};
use guard_error::Failure;

use super::{
    dfa::{Dfa, StateId},
    nfa::Nfa,
    records::TableRecords,
};
use crate::model::{Policy, Selector};

fn all(policies: &[Policy]) -> impl Iterator<Item = (&Policy, &Selector, Selection)> {
    (0..).zip(policies).flat_map(|(index, policy)| {
        (policy.selections(index)).map(move |(selector, selection)| (policy, selector, selection))
    })
}

/// The `SELECTS_*` bits, by which an engine skips the kinds of selector that no policy uses.
pub fn kinds(policies: &[Policy]) -> u64 {
    all(policies).fold(0, |kinds, (_, selector, _)| match selector {
        Selector::Tag(_) => kinds,
        Selector::Executable(_) => kinds | header::SELECTS_EXECUTABLES,
        Selector::Env(_) => kinds | header::SELECTS_VARIABLES,
        Selector::User(_) => kinds | header::SELECTS_USERS,
        Selector::Cgroup(_) | Selector::Container(_) | Selector::Pod(_) => {
            kinds | header::SELECTS_CGROUPS
        }
    })
}

pub fn by_key(policies: &[Policy]) -> Vec<(u64, Selection)> {
    let mut selections = BTreeMap::<u64, Selection>::new();
    let probe = selections.entry(PROBE_KEY).or_default();
    probe.include.insert(PROBE_POLICY);
    for (_, selector, selection) in all(policies) {
        let key = match selector {
            Selector::Tag(tag) => tag_key(tag),
            Selector::Executable(program) => executable_key(program.as_bytes()),
            _ => continue,
        };
        selections.entry(key).or_default().add_all(&selection);
    }
    selections.into_iter().collect()
}

/// Returns the start state for a cgroup's path.
pub fn add_cgroups(
    policies: &[Policy],
    dfa: &mut Dfa,
    records: &mut TableRecords,
) -> Result<StateId, Failure> {
    let mut nfa = Nfa::new();
    let root = nfa.add_root();
    for (policy, selector, selection) in all(policies) {
        if let Selector::Cgroup(pattern) = selector {
            nfa.begin(&policy.place, pattern)?;
            nfa.add_path(root, pattern.glob().names(), selection);
        }
    }
    let merge = |selections: &mut [Selection], records: &mut TableRecords, _: &mut usize| {
        let mut merged = Selection::default();
        selections.iter().for_each(|it| merged.add_all(it));
        records.intern(&[merged.include.0, merged.exclude.0].concat())
    };
    let [start] = dfa.add(&nfa, [(root, "")], merge, records)?;
    Ok(start)
}
