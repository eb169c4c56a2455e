//! Finds the processes that the policy `coding-agents` would select.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use guard_common::matcher::keys::is_variable_key;
use guard_linux::{inspector::ProcessInspector, invocation, tree::ProcessTree};
use guard_policy::builtin;
use guard_resolve::selectors;
use procfs::process::{Process, Stat};

use crate::hand_off;

#[derive(Clone)]
pub struct RunningAgent<'a> {
    pub process: &'a Stat,
    /// The name of the program or environment variable that matched.
    pub selector: String,
    /// If it only launches or supervises copies of itself, those copies.
    pub copies: Vec<Self>,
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
    let mut own_names = HashMap::new();
    for process in tree.descendants(0) {
        let mut ancestors = matched.get(&process.ppid).cloned().unwrap_or_default();
        let who = (process.pid, process.starttime);
        let keys = Process::new(process.pid)
            .ok()
            .map(|it| examiner.keys_of(it, who));
        let keys = Vec::from_iter(keys.transpose()?.into_iter().flatten());
        let programs = keys.iter().filter(|&&key| !is_variable_key(key));
        own_names.extend(
            programs
                .filter_map(|key| Some((process.pid, names.get(key)?.trim_end_matches(".exe")))),
        );
        let found = keys.into_iter().find_map(|key| {
            let name = names.get(&key)?.trim_end_matches(".exe");
            let is_inherited =
                ancestors.contains(&name) || is_variable_key(key) && !ancestors.is_empty();
            (!is_inherited).then_some(name)
        });
        if let Some(name) = found {
            ancestors.push(name);
            // Codex leaves this process to update its server. It runs no tool.
            if !hand_off::command_line(process)
                .iter()
                .any(|it| it == "pid-update-loop")
            {
                agents.push((process, name));
            }
        }
        matched.insert(process.pid, ancestors);
    }
    Ok(agents
        .into_iter()
        .map(|(process, name)| with_copies(process, name, tree, &own_names, true))
        .collect())
}

fn with_copies<'a>(
    process: &'a Stat,
    name: &str,
    tree: &'a ProcessTree,
    names: &HashMap<i32, &str>,
    is_first: bool,
) -> RunningAgent<'a> {
    let is_launcher =
        match &Vec::from_iter(hand_off::command_line(process).iter().map(String::as_str))[..] {
            // Claude Code's supervisor of background sessions, and the terminal of one.
            [_, "daemon", "run", ..] | [_, "--bg-pty-host", ..] => true,
            // The script that npm installs for each of the others.
            [program, ..] => is_first && program.ends_with("node") && name != "claude",
            [] => false,
        };
    let is_copy = |child: &&Stat| is_launcher && names.get(&child.pid) == Some(&name);
    let copies = tree.children(process.pid).iter().filter(is_copy);
    RunningAgent {
        process,
        selector: name.to_owned(),
        copies: copies
            .map(|it| with_copies(it, name, tree, names, false))
            .collect(),
    }
}
