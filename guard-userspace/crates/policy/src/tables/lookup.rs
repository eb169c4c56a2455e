//! Walks a compiled table as the kernel does.

use guard_common::{
    limits::decision::Blocking,
    matcher::{
        identity::{Device, Root, device_bit, device_chunk, leaf_bit},
        subject::{GROUPS, PolicySet, Selection},
        table::Table,
    },
};

use super::Compiled;

/// A file as the kernel knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileKey {
    /// The names from the root of its filesystem.
    File(Root, Vec<Vec<u8>>),
    Device(Device),
}

impl Compiled {
    /// The offset of the file's ruling, or 0 when nobody denies or caps it.
    /// `own` says that it is in the reader's own `/proc/PID` folder, or is its terminal.
    pub fn ruling(&self, file: &FileKey, own: bool, blocking: Blocking) -> u32 {
        let (root, bit, text) = match file {
            FileKey::Device(device) => {
                let text = device_chunk(*device).to_le_bytes().to_vec();
                (Root::Device, device_bit(*device), text)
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
        let rulings = table.rulings(text.into_iter().fold(table.start(root), step), || blocking);
        if own { rulings.0 } else { rulings.1 }
    }

    /// What the `cgroup` selectors say about the cgroup at `path`, and its ancestors.
    pub fn cgroup_selection(&self, path: &[u8]) -> Selection {
        let table = self.words.as_slice();
        let (mut state, mut found) = (table.start(Root::Cgroup), Selection::default());
        for name in path.split(|&byte| byte == b'/').skip(1) {
            state = b"/"
                .iter()
                .chain(name)
                .fold(state, |at, &byte| table.step(at, byte));
            if let at @ 1.. = table.payload(state) {
                let words = |first: u32| {
                    PolicySet(std::array::from_fn(|group| {
                        table.word(first + group as u32)
                    }))
                };
                found.add_all(&Selection {
                    include: words(at),
                    exclude: words(at + GROUPS as u32),
                });
            }
        }
        found
    }
}
