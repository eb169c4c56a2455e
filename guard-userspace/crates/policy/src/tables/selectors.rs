//! Which policies a tag, an executable or a cgroup's path brings in or takes out.

use std::collections::BTreeMap;

use guard_common::matcher::{
    names::{PROBE_KEY, executable_key, tag_key},
    subject::{PROBE_POLICY, Selection},
    table::header,
};
use guard_error::Failure;

use super::{
    dfa::{Dfa, Judge, StateId},
    nfa::Nfa,
    words::Words,
};
use crate::model::{Policy, Selector};

/// What matching one selector does.
#[derive(Clone, Copy)]
enum Effect {
    Include(u32),
    Exclude(u32),
}

impl Effect {
    fn apply(self, selection: &mut Selection) {
        match self {
            Self::Include(policy) => selection.include.insert(policy),
            Self::Exclude(policy) => selection.exclude.insert(policy),
        }
    }
}

fn all(policies: &[Policy]) -> impl Iterator<Item = (&Policy, &Selector, Effect)> {
    (0..).zip(policies).flat_map(|(index, policy)| {
        let with = move |effect| move |selector| (policy, selector, effect);
        let included = policy.workloads.iter().map(with(Effect::Include(index)));
        included.chain(policy.exclude.iter().map(with(Effect::Exclude(index))))
    })
}

/// The `SELECTS_*` bits.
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
    Effect::Include(PROBE_POLICY).apply(selections.entry(PROBE_KEY).or_default());
    for (_, selector, effect) in all(policies) {
        let key = match selector {
            Selector::Tag(tag) => tag_key(tag),
            Selector::Executable(program) => executable_key(program.as_bytes()),
            _ => continue,
        };
        effect.apply(selections.entry(key).or_default());
    }
    selections.into_iter().collect()
}

/// Returns the start state for a cgroup's path.
pub fn add_cgroups(
    policies: &[Policy],
    dfa: &mut Dfa,
    records: &mut Words,
) -> Result<StateId, Failure> {
    let mut nfa = Nfa::new();
    let root = nfa.add_root();
    for (policy, selector, effect) in all(policies) {
        if let Selector::Cgroup(pattern) = selector {
            nfa.begin(&policy.place, pattern)?;
            nfa.add_path(root, pattern.glob().names(), effect);
        }
    }
    let [start] = dfa.add(&nfa, [(root, "")], &mut Selections, records)?;
    Ok(start)
}

struct Selections;

impl Judge<Effect> for Selections {
    fn payload(&mut self, effects: &mut [Effect], records: &mut Words, _: &mut usize) -> u32 {
        let mut selection = Selection::default();
        effects.iter().for_each(|it| it.apply(&mut selection));
        records.intern(&[selection.include.0, selection.exclude.0].concat())
    }
}
