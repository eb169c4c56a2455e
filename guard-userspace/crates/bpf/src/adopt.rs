//! Adoption: marks the processes that started before their `executable` or `env` selector existed.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::{BuildHasher, RandomState},
};

use anyhow::Result;
use guard_common::matcher::{keys, marks::Marks, selection::Selection};
use guard_linux::{
    inspector::{ProcessIdentity, ProcessInspector},
    invocation,
};

use crate::{hooks::TaskIterator, tickets::Tickets};

/// A process may fork between being listed and being marked, so the scan repeats until it marks
/// nothing new. Each round leaves fewer unmarked processes that could fork.
const MAX_ROUNDS: usize = 16;

/// Can be sent to another thread, since a scan of all processes is slow.
pub struct Adopter {
    pub(super) tickets: Tickets,
    pub(super) iterator: TaskIterator,
}

impl Adopter {
    /// Marks each process that has one of these keys, and its descendants.
    /// Returns those that it had to leave out, each with the reason.
    pub fn adopt(mut self, wanted: &HashMap<u64, Selection>) -> Result<BTreeMap<u32, String>> {
        let keys: HashSet<u64> = wanted.keys().copied().collect();
        let mut examiner =
            ProcessInspector::new(move |process| invocation::selector_keys(process, &keys));
        let (mut failed, run_ids) = (BTreeMap::new(), RandomState::new());
        for _ in 0..MAX_ROUNDS {
            let ancestry = Ancestry::scan(&mut examiner)?;
            let marks = |pid| ancestry.marks(pid, wanted, |first| run_ids.hash_one(first) | 1);
            let marked: Vec<_> = (ancestry.0.keys())
                .filter_map(|&pid| Some((pid as u32, marks(pid)?)))
                .collect();
            if !self.tickets.adopt(&self.iterator, &marked, &mut failed)? {
                break;
            }
        }
        let blocked = examiner.blocked.iter().map(|&pid| pid as u32);
        failed.extend(blocked.map(|pid| (pid, "it does not let itself be examined".to_owned())));
        Ok(failed)
    }
}

/// Every process, by its id.
struct Ancestry(HashMap<i32, ProcessNode>);

struct ProcessNode {
    id: ProcessIdentity,
    parent: i32,
    keys: Vec<u64>,
}

impl Ancestry {
    fn scan(examiner: &mut ProcessInspector) -> Result<Self> {
        let mut nodes = HashMap::new();
        for process in procfs::process::all_processes()?.flatten() {
            if let Ok(stat) = process.stat() {
                let (id, parent) = ((process.pid, stat.starttime), stat.ppid);
                let keys = examiner.keys_of(process, id)?;
                nodes.insert(stat.pid, ProcessNode { id, parent, keys });
            }
        }
        Ok(Self(nodes))
    }

    /// The marks that the process would have inherited. As in the kernel, a selected program starts
    /// a run unless an ancestor runs it too, and a variable starts one only outside any run.
    fn marks(
        &self,
        pid: i32,
        wanted: &HashMap<u64, Selection>,
        run_of: impl Fn(ProcessIdentity) -> u64,
    ) -> Option<Marks> {
        let ancestors = std::iter::successors(self.0.get(&pid), |node| self.0.get(&node.parent));
        // A list that was read while pids were reused could hold a cycle.
        let ancestors: Vec<_> = ancestors.take(self.0.len()).collect();
        let mut marks = Marks::default();
        for node in ancestors.into_iter().rev() {
            for key in &node.keys {
                let selects = wanted.get(key).is_some_and(|it| !it.include.is_empty());
                let starts_run = selects && (marks.run == 0 || !keys::is_variable_key(*key));
                if !marks.keys.contains(key) && marks.add(*key) && starts_run {
                    marks.run = run_of(node.id);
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
        let nodes = (1..).zip(chain).map(|(pid, keys)| {
            let (id, parent) = ((pid, 0), pid - 1);
            (pid, ProcessNode { id, parent, keys })
        });
        let ancestry = Ancestry(nodes.collect());
        let marks = |pid| ancestry.marks(pid, &wanted, |(first, _)| first as u64);
        assert_eq!(marks(1), None);
        let last = marks(5).unwrap();
        assert_eq!((last.run, &last.keys[..3]), (2, &[AGENT, EXCLUDED, 0][..]));
    }
}
