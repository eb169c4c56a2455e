//! Patterns as a trie of bytes and wildcards: a nondeterministic automaton in
//! which patterns share their common start.

use std::{collections::HashMap, fmt::Display, hash::Hash, iter};

use guard_error::Failure;

use super::{budget, budget::MAX_STATES};
use crate::{
    model::SourcePlace,
    pattern::{DEEP, may_be_pid},
};

/// An index into [`Nfa::nodes`].
pub type NodeId = u32;
/// No node: the first is never used.
const NONE: NodeId = 0;

#[derive(Clone, Copy, Default)]
struct NfaNode {
    /// The children that a byte leads to, as a list through `sibling`.
    literal: NodeId,
    sibling: NodeId,
    byte: u8,
    /// The child after `?`.
    any: NodeId,
    /// The child that is a `*`. It is entered without reading a byte.
    star: NodeId,
    /// The child after `**/`, entered likewise.
    deep: NodeId,
    /// The node to go back to after a directory that `**` or `task/TID` skipped, entered likewise.
    rejoin: NodeId,
    is_star: bool,
    /// An index into [`Nfa::outputs`], or 0 when no pattern ends here.
    outputs: u32,
    /// The pattern that made this node, in [`Nfa::origins`].
    origin: u32,
}

/// An automaton in which each pattern ends in an output of type `O`, which says what matched.
pub struct Nfa<'a, O> {
    nodes: Vec<NfaNode>,
    outputs: Vec<Vec<O>>,
    origins: Vec<(&'a SourcePlace, &'a dyn Display)>,
}

impl<'a, O: Copy> Nfa<'a, O> {
    pub fn new() -> Self {
        Self {
            nodes: vec![NfaNode::default()],
            outputs: vec![Vec::new()],
            origins: Vec::new(),
        }
    }

    pub fn add_root(&mut self) -> NodeId {
        self.push(NfaNode::default())
    }

    /// Records which pattern is added next, for error messages. Fails if the trie is too large.
    pub fn begin(
        &mut self,
        place: &'a SourcePlace,
        pattern: &'a dyn Display,
    ) -> Result<(), Failure> {
        if self.nodes.len() > MAX_STATES {
            return Err(budget::too_complex(place, pattern));
        }
        self.origins.push((place, pattern));
        Ok(())
    }

    pub fn add_name(&mut self, root: NodeId, name: &str, output: O) {
        let end = self.name(root, name);
        self.add_output(end, output);
    }

    pub fn add_path(&mut self, root: NodeId, names: &[impl AsRef<str>], output: O) {
        let top = self.literal(root, b'/');
        self.add_beneath(top, names, output);
    }

    /// Like [`add_path`](Self::add_path), but `/proc/PID/rest` also matches
    /// `/proc/PID/task/TID/rest`.
    pub fn add_file(&mut self, root: NodeId, names: &[Box<str>], output: O) {
        self.add_path(root, names, output);
        let [proc, inside @ ..] = names else { return };
        // `**` may stand for nothing, which leaves the next name as the process.
        let inside = inside.strip_prefix(&[DEEP.into()]).unwrap_or(inside);
        if let [pid, rest @ ..] = inside
            && &**proc == "proc"
            && may_be_pid(pid)
            && !rest.is_empty()
        {
            let top = self.literal(root, b'/');
            let process = [proc, pid].iter().fold(top, |at, it| self.dir(at, it));
            let thread = ["task", "*"]
                .iter()
                .fold(process, |at, it| self.dir(at, it));
            self.node(thread).rejoin = process;
            self.add_beneath(process, rest, output);
        }
    }

    /// Makes patterns that end in `*` and have the same outputs share that last node. Otherwise a
    /// rule with many `*word*` would need a state for each subset of its words. Call this last.
    pub fn share_last_stars(&mut self)
    where
        O: Eq + Hash,
    {
        let mut shared = HashMap::new();
        for parent in 0..self.nodes.len() {
            let id = self.nodes[parent].star;
            let star = self.nodes[id as usize];
            if id != NONE && [star.literal, star.any, star.star, star.deep] == [NONE; 4] {
                let outputs = &self.outputs[star.outputs as usize];
                self.nodes[parent].star = *shared.entry(outputs).or_insert(id);
            }
        }
    }

    fn add_beneath(&mut self, dir: NodeId, names: &[impl AsRef<str>], output: O) {
        if let [dirs @ .., leaf] = names {
            let parent = dirs.iter().fold(dir, |at, it| self.dir(at, it.as_ref()));
            let end = self.name(parent, leaf.as_ref());
            self.add_output(end, output);
        }
    }

    /// The node after `name` and its slash.
    fn dir(&mut self, from: NodeId, name: &str) -> NodeId {
        if name == DEEP {
            let deep = self.wildcard(from, |node| &mut node.deep);
            let skipped = self.dir(deep, "*");
            self.node(skipped).rejoin = deep;
            return deep;
        }
        let end = self.name(from, name);
        self.literal(end, b'/')
    }

    fn name(&mut self, from: NodeId, name: &str) -> NodeId {
        name.bytes().fold(from, |at, byte| match byte {
            b'?' => self.wildcard(at, |node| &mut node.any),
            b'*' => {
                let star = self.wildcard(at, |node| &mut node.star);
                self.node(star).is_star = true;
                star
            }
            _ => self.literal(at, byte),
        })
    }

    fn wildcard(&mut self, parent: NodeId, link: fn(&mut NfaNode) -> &mut NodeId) -> NodeId {
        if *link(self.node(parent)) == NONE {
            let child = self.push(NfaNode::default());
            *link(self.node(parent)) = child;
        }
        *link(self.node(parent))
    }

    fn literal(&mut self, parent: NodeId, byte: u8) -> NodeId {
        if let Some((_, child)) = self.edges(parent).find(|edge| edge.0 == byte) {
            return child;
        }
        let child = self.push(NfaNode {
            byte,
            sibling: self.nodes[parent as usize].literal,
            ..NfaNode::default()
        });
        self.node(parent).literal = child;
        child
    }

    fn add_output(&mut self, end: NodeId, output: O) {
        let node = &mut self.nodes[end as usize];
        if node.outputs == 0 {
            node.outputs = self.outputs.len() as u32;
            self.outputs.push(Vec::new());
        }
        self.outputs[node.outputs as usize].push(output);
    }

    fn push(&mut self, node: NfaNode) -> NodeId {
        let origin = self.origins.len().saturating_sub(1) as u32;
        self.nodes.push(NfaNode { origin, ..node });
        self.nodes.len() as NodeId - 1
    }

    fn node(&mut self, id: NodeId) -> &mut NfaNode {
        &mut self.nodes[id as usize]
    }

    /// Adds to `set` all that is reached on arriving at `id`.
    pub fn enter(&self, id: NodeId, set: &mut Vec<NodeId>) {
        if id == NONE {
            return;
        }
        let node = &self.nodes[id as usize];
        // A node that only leads to others is left out, so that equivalent sets compare equal.
        if node.is_star || node.literal != NONE || node.any != NONE || node.outputs != 0 {
            set.push(id);
        }
        for next in [node.star, node.deep, node.rejoin] {
            self.enter(next, set);
        }
    }

    /// Adds to `set` all that `id` leads to on every byte but a slash.
    pub fn follow_wildcards(&self, id: NodeId, set: &mut Vec<NodeId>) {
        let node = &self.nodes[id as usize];
        if node.is_star {
            set.push(id);
        }
        self.enter(node.any, set);
    }

    /// The children that a particular byte leads to.
    pub fn edges(&self, id: NodeId) -> impl Iterator<Item = (u8, NodeId)> + use<'_, 'a, O> {
        let linked = |id: NodeId| (id != NONE).then_some(id);
        let first = linked(self.nodes[id as usize].literal);
        iter::successors(first, move |&at| linked(self.nodes[at as usize].sibling))
            .map(|child| (self.nodes[child as usize].byte, child))
    }

    /// The outputs of the patterns that end at `id`.
    pub fn outputs(&self, id: NodeId) -> &[O] {
        &self.outputs[self.nodes[id as usize].outputs as usize]
    }

    /// The error for an exhausted budget, which names a pattern in `set`. It prefers a pattern that
    /// the user can change, and then one that is inside a `*`, since those multiply states.
    pub fn too_complex(&self, set: &[NodeId]) -> Option<Failure> {
        let suspects = set.iter().filter_map(|&id| {
            let node = &self.nodes[id as usize];
            Some((node, self.origins.get(node.origin as usize)?))
        });
        let (_, (place, pattern)) = suspects
            .max_by_key(|(node, (place, _))| (!place.is_built_in(), node.is_star, node.origin))?;
        Some(budget::too_complex(place, pattern))
    }
}
