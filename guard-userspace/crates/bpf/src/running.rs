//! Selects programs that were running before their `executable` or `env` selector was.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::{BuildHasher, RandomState},
};

use anyhow::Result;
use guard_common::matcher::{
    names,
    subject::{Marks, Selection},
};
use guard_linux::{
    examiner::{Examiner, Incarnation},
    invocation,
};

use crate::{hooks::Visitor, tickets::Tickets};

/// A process may fork between being listed and being marked, so the search
/// repeats until it marks nothing new. Each round leaves fewer that could.
const MAX_ROUNDS: usize = 16;

/// Can be sent to another thread, since a search takes long.
pub struct Adopter {
    pub(super) tickets: Tickets,
    pub(super) visitor: Visitor,
}

impl Adopter {
    /// Marks each process that has one of these keys, and its descendants.
    /// Returns those that it had to leave out, each with the reason.
    pub fn adopt(mut self, wanted: &HashMap<u64, Selection>) -> Result<BTreeMap<u32, String>> {
        let keys: HashSet<u64> = wanted.keys().copied().collect();
        let mut examiner = Examiner::new(move |process| invocation::keys_of(process, &keys));
        let (mut failed, run_ids) = (BTreeMap::new(), RandomState::new());
        for _ in 0..MAX_ROUNDS {
            let family = Family::survey(&mut examiner)?;
            let marks = |pid| family.marks(pid, wanted, |founder| run_ids.hash_one(founder) | 1);
            let marked: Vec<_> = (family.0.keys())
                .filter_map(|&pid| Some((pid as u32, marks(pid)?)))
                .collect();
            if !self.tickets.adopt(&self.visitor, &marked, &mut failed)? {
                break;
            }
        }
        let blocked = examiner.blocked.iter().map(|&pid| pid as u32);
        failed.extend(blocked.map(|pid| (pid, "it does not let itself be examined".to_owned())));
        Ok(failed)
    }
}

/// Every process, by its id.
struct Family(HashMap<i32, Member>);

struct Member {
    who: Incarnation,
    parent: i32,
    keys: Vec<u64>,
}

impl Family {
    fn survey(examiner: &mut Examiner) -> Result<Self> {
        let mut members = HashMap::new();
        for process in procfs::process::all_processes()?.flatten() {
            if let Ok(stat) = process.stat() {
                let (who, parent) = ((process.pid, stat.starttime), stat.ppid);
                let keys = examiner.keys_of(process, who)?;
                members.insert(stat.pid, Member { who, parent, keys });
            }
        }
        Ok(Self(members))
    }

    /// What the process would have inherited. As in the kernel, a selected program
    /// starts a run unless an ancestor runs it too, and a variable only outside any run.
    fn marks(
        &self,
        pid: i32,
        wanted: &HashMap<u64, Selection>,
        run_of: impl Fn(Incarnation) -> u64,
    ) -> Option<Marks> {
        let lineage = std::iter::successors(self.0.get(&pid), |member| self.0.get(&member.parent));
        // A list that was read while pids were reused could hold a cycle.
        let lineage: Vec<_> = lineage.take(self.0.len()).collect();
        let mut marks = Marks::default();
        for member in lineage.into_iter().rev() {
            for key in &member.keys {
                let selects = wanted.get(key).is_some_and(|it| !it.include.is_empty());
                let starts_run = selects && (marks.run == 0 || !names::is_variable_key(*key));
                if !marks.facts.contains(key) && marks.add(*key) && starts_run {
                    marks.run = run_of(member.who);
                }
            }
        }
        (marks != Marks::default()).then_some(marks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_starts_where_a_selected_program_first_appears() {
        const AGENT: u64 = 2;
        const EXCLUDED: u64 = 4;
        let mut wanted = HashMap::from([AGENT, EXCLUDED].map(|key| (key, Selection::default())));
        wanted.get_mut(&AGENT).unwrap().include.insert(1);
        let chain = [vec![], vec![AGENT], vec![], vec![AGENT], vec![EXCLUDED]];
        let members = (1..).zip(chain).map(|(pid, keys)| {
            let (who, parent) = ((pid, 0), pid - 1);
            (pid, Member { who, parent, keys })
        });
        let family = Family(members.collect());
        let marks = |pid| family.marks(pid, &wanted, |(founder, _)| founder as u64);
        assert_eq!(marks(1), None);
        let last = marks(5).unwrap();
        assert_eq!((last.run, &last.facts[..3]), (2, &[AGENT, EXCLUDED, 0][..]));
    }
}
