//! Finds the processes that the policy `coding-agents` would select.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use guard_common::matcher::keys::is_variable_key;
use guard_linux::{inspector::ProcessInspector, invocation, tree::ProcessTree};
use guard_policy::builtin;
use guard_resolve::selectors;
use procfs::process::{Process, Stat};

pub struct RunningAgent<'a> {
    pub process: &'a Stat,
    /// The name of the program or environment variable that matched.
    pub selector: String,
}

/// The first process of each running agent, without that agent's own child processes.
pub fn find_running(tree: &ProcessTree) -> Result<Vec<RunningAgent<'_>>> {
    let loaded = builtin::CODING_AGENTS.parse()?;
    let selectors = loaded.policies.iter().flat_map(|it| &it.workloads);
    let names: HashMap<u64, &str> = selectors.flat_map(selectors::keys).collect();
    let wanted: HashSet<u64> = names.keys().copied().collect();
    let mut examiner =
        ProcessInspector::new(move |process| invocation::selector_keys(process, &wanted));

    // For each pid, the names that it or its ancestors have matched.
    let (mut agents, mut matched) = (Vec::new(), HashMap::<i32, Vec<&str>>::new());
    for process in tree.descendants(0) {
        let mut ancestors = matched.get(&process.ppid).cloned().unwrap_or_default();
        let who = (process.pid, process.starttime);
        let keys = Process::new(process.pid)
            .ok()
            .map(|it| examiner.keys_of(it, who));
        let found = keys.transpose()?.into_iter().flatten().find_map(|key| {
            let name = names.get(&key)?.trim_end_matches(".exe");
            let is_inherited =
                ancestors.contains(&name) || is_variable_key(key) && !ancestors.is_empty();
            (!is_inherited).then_some(name)
        });
        if let Some(name) = found {
            ancestors.push(name);
            agents.push(RunningAgent {
                process,
                selector: name.to_owned(),
            });
        }
        matched.insert(process.pid, ancestors);
    }
    Ok(agents)
}
