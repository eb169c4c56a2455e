//! What a reader's cgroup says about it.
//!
//! A cgroup is classified by its first read, from its own path. So there is no
//! moment between its creation and its classification, and nothing to rescan.

use aya_ebpf::bindings::BPF_NOEXIST;
use guard_common::{
    abi::control::Control,
    matcher::{
        identity::{MAX_DEPTH, Root},
        names::IdScanner,
        subject::{CgroupFacts, GROUPS},
        table::{Table, header},
    },
};

use crate::{
    kernel::{self, Task, Tree, layout, read},
    maps::{self, CGROUPS, HOLDS},
    matcher,
    table::Policies,
};

/// Longer than any name that a container runtime gives a cgroup.
const MAX_ID_NAME_BYTES: u64 = 160;

/// Classifies the task's cgroup, unless that has been done under this table.
#[inline(always)]
pub fn learn(table: Policies, task: Task, cgroup_id: u64) {
    if facts(table, cgroup_id).is_none() {
        rg_learn_cgroup(table.slot, task.0, cgroup_id);
    }
}

/// What has been learnt of a cgroup; nothing, when no policy selects by one.
#[inline(always)]
pub fn facts(table: Policies, cgroup_id: u64) -> Option<&'static CgroupFacts> {
    if !table.selects_cgroups() {
        return None;
    }
    maps::cgroup([cgroup_id, table.word(header::GENERATION)])
}

/// Whether a pod or container that the guard has not heard of is still held.
#[inline(always)]
pub fn is_held(table: Policies, id: u64) -> bool {
    rg_is_held(id, table.word(header::HOLD_NS)) != 0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_is_held(id: u64, hold_ns: u64) -> u64 {
    if id == 0 || hold_ns == 0 {
        return 0;
    }
    let now = kernel::now_ns();
    if let Some(first_seen) = maps::hold(id) {
        return (now.saturating_sub(*first_seen) < hold_ns).into();
    }
    if HOLDS.insert(id, now, BPF_NOEXIST.into()).is_ok() {
        maps::count(Control::Holds);
    }
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_learn_cgroup(slot: u64, task: u64, cgroup_id: u64) -> u64 {
    let Some(table) = Policies::in_slot(slot) else {
        return 0;
    };
    let leaf = Task(task).cgroup_node();
    // The task was moved meanwhile: its new path must not be filed under the old id.
    if Task(task).cgroup_id() != cgroup_id {
        return 0;
    }
    let mut facts = CgroupFacts::default();
    for (index, id) in facts.ids.iter_mut().enumerate() {
        *id = rg_nth_id(leaf, index as u64);
    }
    for group in 0..GROUPS {
        facts.globs.include.0[group] = rg_glob_word(slot, leaf, group as u64);
        facts.globs.exclude.0[group] = rg_glob_word(slot, leaf, (GROUPS + group) as u64);
    }
    facts.run = match facts.ids[0] {
        0 => rg_matched_cgroup(slot, leaf, cgroup_id),
        container => container,
    };
    let key = [cgroup_id, table.word(header::GENERATION)];
    CGROUPS
        .insert(&key, &facts, BPF_NOEXIST.into())
        .is_ok()
        .into()
}

/// One word of the selection that the `cgroup` globs give this cgroup and its
/// ancestors. Walking once for each word is slower, but happens once a cgroup,
/// and spares the verifier a wide loop.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_glob_word(slot: u64, leaf: u64, index: u64) -> u64 {
    let Some(table) = Policies::in_slot(slot) else {
        return 0;
    };
    let depth = Tree::cgroups().depth(leaf);
    let (mut state, mut word) = (table.place(table.start(Root::Cgroup)), 0);
    for level in 0..u64::from(MAX_DEPTH) {
        if level == depth || state as u32 == 0 {
            break;
        }
        state = matcher::step_ancestor(Tree::cgroups(), state, leaf, depth - level - 1);
        word |= rg_payload_word(state, index);
    }
    word
}

/// The id of the innermost of a cgroup and its ancestors that a glob names, or else `id`.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_matched_cgroup(slot: u64, leaf: u64, mut id: u64) -> u64 {
    let Some(table) = Policies::in_slot(slot) else {
        return id;
    };
    let depth = Tree::cgroups().depth(leaf);
    let mut state = table.place(table.start(Root::Cgroup));
    for level in 0..u64::from(MAX_DEPTH) {
        if level == depth || state as u32 == 0 {
            break;
        }
        state = matcher::step_ancestor(Tree::cgroups(), state, leaf, depth - level - 1);
        id = rg_id_if_matched(state, leaf, depth - level - 1, id);
    }
    id
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_id_if_matched(state: u64, leaf: u64, generations: u64, otherwise: u64) -> u64 {
    match Policies::at(state) {
        Some((table, state)) if table.payload(state) != 0 => {
            read(Tree::cgroups().ancestor(leaf, generations) + layout!(node_id))
        }
        _ => otherwise,
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_payload_word(state: u64, index: u64) -> u64 {
    let Some((table, state)) = Policies::at(state) else {
        return 0;
    };
    match table.payload(state) {
        0 => 0,
        selection => table.word(selection + index as u32),
    }
}

/// The key of a pod or container id in the path, counting from the innermost.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_nth_id(mut node: u64, mut skip: u64) -> u64 {
    let tree = Tree::cgroups();
    for _ in 0..MAX_DEPTH {
        let Some(parent) = tree.parent(node) else {
            break;
        };
        let id = rg_id_in_name(tree.name(node));
        // Arithmetic, not a branch, so that the verifier sees one path.
        let is_id = (id | id.wrapping_neg()) >> 63;
        skip = skip.wrapping_sub(is_id);
        if skip == u64::MAX {
            return id;
        }
        node = parent;
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_id_in_name(name: u64) -> u64 {
    let mut scanner = IdScanner::default();
    for index in 0..MAX_ID_NAME_BYTES {
        let byte: u8 = read(name + index);
        if byte == 0 {
            break;
        }
        scanner.push(byte, rg_advance_id(scanner.progress, byte.into()));
    }
    scanner.finish()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_advance_id(progress: u64, byte: u64) -> u64 {
    IdScanner::advance(progress, byte as u8)
}
