//! Finds the processes that the policy `coding-agents` would select.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use guard_common::matcher::names::is_variable_key;
use guard_linux::{examiner::Examiner, invocation, tree::Tree};
use guard_policy::builtin;
use guard_resolve::selectors;
use procfs::process::{Process, Stat};

pub struct RunningAgent<'a> {
    pub process: &'a Stat,
    /// The program's name, or the variable that gave it away.
    pub selector: String,
}

/// Each start of an agent, without the processes that it has started in turn.
pub fn running(tree: &Tree) -> Result<Vec<RunningAgent<'_>>> {
    let loaded = builtin::CODING_AGENTS.parse()?;
    let selectors = loaded.policies.iter().flat_map(|it| &it.workloads);
    let names: HashMap<u64, &str> = selectors.flat_map(selectors::keys).collect();
    let wanted: HashSet<u64> = names.keys().copied().collect();
    let mut examiner = Examiner::new(move |process| invocation::keys_of(process, &wanted));

    let (mut agents, mut inherited) = (Vec::new(), HashMap::<i32, Vec<&str>>::new());
    for process in tree.descendants(0) {
        let mut lineage = inherited.get(&process.ppid).cloned().unwrap_or_default();
        let who = (process.pid, process.starttime);
        let keys = Process::new(process.pid)
            .ok()
            .map(|it| examiner.keys_of(it, who));
        let found = keys.transpose()?.into_iter().flatten().find_map(|key| {
            let name = names.get(&key)?.trim_end_matches(".exe");
            let is_known = lineage.contains(&name) || is_variable_key(key) && !lineage.is_empty();
            (!is_known).then_some(name)
        });
        if let Some(name) = found {
            lineage.push(name);
            agents.push(RunningAgent {
                process,
                selector: name.to_owned(),
            });
        }
        inherited.insert(process.pid, lineage);
    }
    Ok(agents)
}
