//! A compiled table, and look-ups in it that take the same steps as the eBPF programs.

use std::{array, collections::HashMap};

use guard_common::{
    limits::access::Blocking,
    matcher::{
        identity::{Device, PathRoot, device_bit, device_chunk, leaf_bit},
        lookup::PolicyTable,
        policy_set::GROUPS,
        selection::Selection,
    },
};

use crate::{devices::Inventory, model::Policy};

/// What a file is looked up by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileKey {
    /// The path components from the root of its filesystem.
    File(PathRoot, Vec<Vec<u8>>),
    Device(Device),
}

#[derive(Clone, Debug)]
pub struct Compiled {
    pub words: Vec<u64>,
    /// The policies that each tag key, each executable key and the probe's key select.
    pub selections: Vec<(u64, Selection)>,
    /// By index, and with `audit_all` applied: the probe's policy, the operator's, then the hold's.
    pub policies: Vec<Policy>,
    /// The host's devices, as the table knows them.
    pub devices: Inventory,
    /// How many of `policies` are the operator's.
    pub(super) loaded: usize,
}

impl Compiled {
    /// The operator's policies, with their indexes.
    pub fn loaded(&self) -> impl Iterator<Item = (u32, &Policy)> {
        (0..).zip(&self.policies).skip(1).take(self.loaded)
    }

    /// Its own selections merged with `facts`: those whose keys depend on the host, such as users'.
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

    /// The offset of the file's rules in the table, or 0 when no policy denies or caps it.
    /// `own` says that it is in the reader's own `/proc/PID` directory, or is its terminal.
    pub fn file_rules(&self, file: &FileKey, own: bool, blocking: Blocking) -> u32 {
        let (root, bit, text) = match file {
            FileKey::Device(device) => {
                let text = device_chunk(*device).to_le_bytes().to_vec();
                (PathRoot::Device, device_bit(*device), text)
            }
            FileKey::File(root, names) => {
                let Some(leaf @ [first, ..]) = names.last().map(Vec::as_slice) else {
                    return 0;
                };
                let text = names.iter().flat_map(|name| b"/".iter().chain(name));
                let bit = leaf_bit(*first, leaf.len() as u32);
                (*root, bit, text.copied().collect())
            }
        };
        let table = self.words.as_slice();
        if !table.may_match(root as u32, bit) {
            return 0;
        }
        let step = |state, byte| table.step(state, byte);
        let offsets = table.file_rules(text.into_iter().fold(table.start(root), step), || blocking);
        if own { offsets.0 } else { offsets.1 }
    }

    /// What the `cgroup` selectors say about the cgroup at `path`, and its ancestors.
    pub fn cgroup_selection(&self, path: &[u8]) -> Selection {
        let table = self.words.as_slice();
        let (mut state, mut found) = (table.start(PathRoot::Cgroup), Selection::default());
        for name in path.split(|&byte| byte == b'/').skip(1) {
            state = b"/"
                .iter()
                .chain(name)
                .fold(state, |at, &byte| table.step(at, byte));
            if let at @ 1.. = table.payload(state) {
                let words: [u64; 2 * GROUPS] = array::from_fn(|i| table.word(at + i as u32));
                found.add_all(&bytemuck::cast(words));
            }
        }
        found
    }
}
