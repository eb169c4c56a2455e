//! Patterns as a trie of bytes and wildcards: a nondeterministic automaton in
//! which patterns share their common start.

use std::{collections::HashMap, fmt::Display, hash::Hash, iter};

use guard_error::Failure;

use super::{budget, budget::MAX_STATES};
use crate::{
    model::Place,
    pattern::{DEEP, may_be_pid},
};

/// An index into [`Nfa::nodes`].
pub type NodeId = u32;
/// No node: the first is never used.
const NONE: NodeId = 0;

#[derive(Clone, Copy, Default)]
struct Node {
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
    /// Where a detour through skipped folders comes back to, entered likewise.
    rejoin: NodeId,
    is_star: bool,
    /// An index into [`Nfa::marks`], or 0 when no pattern ends here.
    marks: u32,
    /// The pattern that made this node, in [`Nfa::origins`].
    origin: u32,
}

/// An automaton whose patterns each end in a mark of type `M`.
pub struct Nfa<'a, M> {
    nodes: Vec<Node>,
    marks: Vec<Vec<M>>,
    origins: Vec<(&'a Place, &'a dyn Display)>,
}

impl<'a, M: Copy> Nfa<'a, M> {
    pub fn new() -> Self {
        Self {
            nodes: vec![Node::default()],
            marks: vec![Vec::new()],
            origins: Vec::new(),
        }
    }

    pub fn add_root(&mut self) -> NodeId {
        self.push(Node::default())
    }

    /// Says which pattern is added next, unless the trie is already too large.
    pub fn begin(&mut self, place: &'a Place, pattern: &'a dyn Display) -> Result<(), Failure> {
        if self.nodes.len() > MAX_STATES {
            return Err(budget::too_complex(place, pattern));
        }
        self.origins.push((place, pattern));
        Ok(())
    }

    pub fn add_name(&mut self, root: NodeId, name: &str, mark: M) {
        let end = self.name(root, name);
        self.mark(end, mark);
    }

    pub fn add_path(&mut self, root: NodeId, names: &[impl AsRef<str>], mark: M) {
        let top = self.literal(root, b'/');
        self.add_beneath(top, names, mark);
    }

    /// Like [`add_path`](Self::add_path), but `/proc/PID/rest` also takes in
    /// `/proc/PID/task/TID/rest`.
    pub fn add_file(&mut self, root: NodeId, names: &[Box<str>], mark: M) {
        self.add_path(root, names, mark);
        let [proc, inside @ ..] = names else { return };
        // `**` may stand for nothing, which leaves the next name as the process.
        let inside = inside.strip_prefix(&[DEEP.into()]).unwrap_or(inside);
        if let [pid, rest @ ..] = inside
            && &**proc == "proc"
            && may_be_pid(pid)
            && !rest.is_empty()
        {
            let top = self.literal(root, b'/');
            let process = [proc, pid].iter().fold(top, |at, it| self.folder(at, it));
            let thread = ["task", "*"]
                .iter()
                .fold(process, |at, it| self.folder(at, it));
            self.node(thread).rejoin = process;
            self.add_beneath(process, rest, mark);
        }
    }

    /// Lets patterns that end in `*` and have the same marks share that last node. Otherwise
    /// a state would tell apart which of a rule's `*word*` have been met. Nothing may be added after.
    pub fn share_last_stars(&mut self)
    where
        M: Eq + Hash,
    {
        let mut shared = HashMap::new();
        for parent in 0..self.nodes.len() {
            let id = self.nodes[parent].star;
            let star = self.nodes[id as usize];
            if id != NONE && [star.literal, star.any, star.star, star.deep] == [NONE; 4] {
                let marks = &self.marks[star.marks as usize];
                self.nodes[parent].star = *shared.entry(marks).or_insert(id);
            }
        }
    }

    fn add_beneath(&mut self, folder: NodeId, names: &[impl AsRef<str>], mark: M) {
        if let [folders @ .., leaf] = names {
            let parent = folders
                .iter()
                .fold(folder, |at, it| self.folder(at, it.as_ref()));
            let end = self.name(parent, leaf.as_ref());
            self.mark(end, mark);
        }
    }

    /// The node after `name` and its slash.
    fn folder(&mut self, from: NodeId, name: &str) -> NodeId {
        if name == DEEP {
            let deep = self.wildcard(from, |node| &mut node.deep);
            let skipped = self.folder(deep, "*");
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

    fn wildcard(&mut self, parent: NodeId, link: fn(&mut Node) -> &mut NodeId) -> NodeId {
        if *link(self.node(parent)) == NONE {
            let child = self.push(Node::default());
            *link(self.node(parent)) = child;
        }
        *link(self.node(parent))
    }

    fn literal(&mut self, parent: NodeId, byte: u8) -> NodeId {
        if let Some((_, child)) = self.edges(parent).find(|edge| edge.0 == byte) {
            return child;
        }
        let child = self.push(Node {
            byte,
            sibling: self.nodes[parent as usize].literal,
            ..Node::default()
        });
        self.node(parent).literal = child;
        child
    }

    fn mark(&mut self, end: NodeId, mark: M) {
        let node = &mut self.nodes[end as usize];
        if node.marks == 0 {
            node.marks = self.marks.len() as u32;
            self.marks.push(Vec::new());
        }
        self.marks[node.marks as usize].push(mark);
    }

    fn push(&mut self, node: Node) -> NodeId {
        let origin = self.origins.len().saturating_sub(1) as u32;
        self.nodes.push(Node { origin, ..node });
        self.nodes.len() as NodeId - 1
    }

    fn node(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id as usize]
    }

    /// Adds to `set` all that is reached on arriving at `id`.
    pub fn enter(&self, id: NodeId, set: &mut Vec<NodeId>) {
        if id == NONE {
            return;
        }
        let node = &self.nodes[id as usize];
        // Leaving out nodes that only pass on lets equal states look equal.
        if node.is_star || node.literal != NONE || node.any != NONE || node.marks != 0 {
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
    pub fn edges(&self, id: NodeId) -> impl Iterator<Item = (u8, NodeId)> + use<'_, 'a, M> {
        let linked = |id: NodeId| (id != NONE).then_some(id);
        let first = linked(self.nodes[id as usize].literal);
        iter::successors(first, move |&at| linked(self.nodes[at as usize].sibling))
            .map(|child| (self.nodes[child as usize].byte, child))
    }

    /// The marks of the patterns that end at `id`.
    pub fn marks(&self, id: NodeId) -> &[M] {
        &self.marks[self.nodes[id as usize].marks as usize]
    }

    /// Blames a spent budget on a pattern in `set`: one that the user can change, and in
    /// the middle of a wildcard if there is any, since those are what multiply states.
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
