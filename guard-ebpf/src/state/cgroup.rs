//! Classifies cgroups: which pods, containers and `cgroup` selectors does a cgroup's path name?
//!
//! A cgroup is classified at its first read. So no read comes between its creation and its
//! classification, and there is nothing to rescan.

use aya_ebpf::bindings::BPF_NOEXIST;
use guard_common::{
    abi::control::Control,
    matcher::{
        identity::{MAX_DEPTH, PathRoot},
        keys::IdScanner,
        lookup::PolicyTable,
        policy_set::GROUPS,
        selection::CgroupInfo,
        table::header,
    },
};

use super::{
    automaton,
    maps::{self, CGROUPS, HOLDS},
    table::LoadedTable,
};
use crate::kernel::{self, NameTree, Task, layout, read};

/// Longer than any name that a container runtime gives a cgroup.
const MAX_ID_NAME_BYTES: u64 = 160;

/// Classifies the task's cgroup, unless that has been done under this table.
#[inline(always)]
pub fn classify(table: LoadedTable, task: Task, cgroup_id: u64) {
    if info(table, cgroup_id).is_none() {
        rg_classify_cgroup(table.slot, task.0, cgroup_id);
    }
}

/// A cgroup's cached classification. Always `None` if no policy selects by cgroup.
#[inline(always)]
pub fn info(table: LoadedTable, cgroup_id: u64) -> Option<&'static CgroupInfo> {
    if !table.selects_cgroups() {
        return None;
    }
    maps::cgroup([cgroup_id, table.word(header::GENERATION)])
}

/// Whether a pod or container that the guard does not know yet is still under the hold policy.
#[inline(always)]
pub fn is_held(table: LoadedTable, id: u64) -> bool {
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
extern "C" fn rg_classify_cgroup(slot: u64, task: u64, cgroup_id: u64) -> u64 {
    let Some(table) = LoadedTable::in_slot(slot) else {
        return 0;
    };
    let leaf = Task(task).cgroup_node();
    // The task has moved meanwhile, and its new path must not be cached under the old id.
    if Task(task).cgroup_id() != cgroup_id {
        return 0;
    }
    let mut info = CgroupInfo::default();
    for (index, id) in info.ids.iter_mut().enumerate() {
        *id = rg_nth_id(leaf, index as u64);
    }
    for group in 0..GROUPS {
        info.globs.include.0[group] = rg_glob_word(slot, leaf, group as u64);
        info.globs.exclude.0[group] = rg_glob_word(slot, leaf, (GROUPS + group) as u64);
    }
    info.run = match info.ids[0] {
        0 => rg_matched_cgroup(slot, leaf, cgroup_id),
        container => container,
    };
    let key = [cgroup_id, table.word(header::GENERATION)];
    CGROUPS
        .insert(&key, &info, BPF_NOEXIST.into())
        .is_ok()
        .into()
}

/// One word of the selection that the `cgroup` globs give this cgroup and its ancestors. Walking
/// the path for each word is slower, but happens once a cgroup, and keeps the verifier's loop
/// small.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_glob_word(slot: u64, leaf: u64, index: u64) -> u64 {
    let Some(table) = LoadedTable::in_slot(slot) else {
        return 0;
    };
    let depth = NameTree::cgroups().depth(leaf);
    let (start, mut word) = (table.pack(table.start(PathRoot::Cgroup)), 0);
    automaton::step_path(NameTree::cgroups(), start, leaf, depth, |state, _| {
        word |= rg_payload_word(state, index)
    });
    word
}

/// The id of the innermost of a cgroup and its ancestors that a glob names, or else `id`.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_matched_cgroup(slot: u64, leaf: u64, mut id: u64) -> u64 {
    let Some(table) = LoadedTable::in_slot(slot) else {
        return id;
    };
    let depth = NameTree::cgroups().depth(leaf);
    let start = table.pack(table.start(PathRoot::Cgroup));
    automaton::step_path(
        NameTree::cgroups(),
        start,
        leaf,
        depth,
        |state, generations| id = rg_id_if_matched(state, leaf, generations, id),
    );
    id
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_id_if_matched(state: u64, leaf: u64, generations: u64, otherwise: u64) -> u64 {
    match LoadedTable::unpack(state) {
        Some((table, state)) if table.payload(state) != 0 => {
            read(NameTree::cgroups().ancestor(leaf, generations) + layout!(node_id))
        }
        _ => otherwise,
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_payload_word(state: u64, index: u64) -> u64 {
    let Some((table, state)) = LoadedTable::unpack(state) else {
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
    let tree = NameTree::cgroups();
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
