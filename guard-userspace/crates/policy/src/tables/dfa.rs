//! The subset construction, over only the bytes that some pattern spells out.

use std::{collections::HashMap, ops::Range};

use guard_error::Failure;
use indexmap::IndexSet;

use super::{
    MAX_WORDS,
    budget::{MAX_STATES, MAX_STEPS},
    nfa::{Nfa, NodeId},
    words::Words,
};

/// An index into [`Dfa::states`].
pub type StateId = u32;
/// The state that matches nothing, for good.
const DEAD: StateId = 0;

#[derive(Default)]
pub struct State {
    pub payload: u32,
    /// Where a byte without an edge leads.
    pub default: StateId,
    edges: Range<u32>,
}

pub struct Dfa {
    pub states: Vec<State>,
    edges: Vec<(u8, StateId)>,
    steps: usize,
}

/// Turns the marks of the patterns that end in a state into its payload.
pub trait Judge<M> {
    /// Adds the work that it did to `steps`.
    fn payload(&mut self, marks: &mut [M], records: &mut Words, steps: &mut usize) -> u32;
}

impl Dfa {
    pub fn new() -> Self {
        Self {
            states: vec![State::default()],
            edges: Vec::new(),
            steps: 0,
        }
    }

    /// In rising order of byte.
    pub fn edges(&self, state: &State) -> &[(u8, StateId)] {
        &self.edges[state.edges.start as usize..state.edges.end as usize]
    }

    /// Adds all that can be reached from `starts`, each a root of the trie and
    /// the text already read from it, and returns their states.
    pub fn add<M: Copy, const N: usize>(
        &mut self,
        nfa: &Nfa<M>,
        starts: [(NodeId, &str); N],
        judge: &mut impl Judge<M>,
        records: &mut Words,
    ) -> Result<[StateId; N], Failure> {
        let mut subsets = Subsets {
            first: self.states.len() as StateId,
            known: IndexSet::new(),
        };
        let starts = starts.map(|(root, text)| subsets.state_of(&mut after(nfa, root, text)));
        let mut payloads = HashMap::new();
        let (mut set, mut ends, mut scratch) = (Vec::new(), Vec::new(), Scratch::default());
        while let Some(pending) = subsets
            .known
            .get_index(self.states.len() - subsets.first as usize)
        {
            set.clear();
            set.extend_from_slice(pending);
            let mut state = self.expand(nfa, &set, &mut subsets, &mut scratch);

            ends.clear();
            ends.extend(set.iter().filter(|&&node| !nfa.marks(node).is_empty()));
            if let Some(&payload) = payloads.get(&ends) {
                state.payload = payload;
            } else if !ends.is_empty() {
                let marks = ends.iter().flat_map(|&node: &NodeId| nfa.marks(node));
                let mut marks: Vec<M> = marks.copied().collect();
                self.steps += marks.len() + ends.len();
                state.payload = judge.payload(&mut marks, records, &mut self.steps);
                payloads.insert(ends.clone(), state.payload);
            }
            self.states.push(state);

            let states = subsets.first as usize + subsets.known.len();
            let words = records.len() + states + self.edges.len();
            if (states > MAX_STATES || words > MAX_WORDS || self.steps > MAX_STEPS)
                && let Some(failure) = nfa.too_complex(&set)
            {
                return Err(failure);
            }
        }
        Ok(starts)
    }

    /// Works out where each byte leads from the nodes in `set`.
    fn expand<M: Copy>(
        &mut self,
        nfa: &Nfa<M>,
        set: &[NodeId],
        subsets: &mut Subsets,
        scratch: &mut Scratch,
    ) -> State {
        let Scratch { wild, moves, next } = scratch;
        wild.clear();
        moves.clear();
        for &node in set {
            nfa.follow_wildcards(node, wild);
            moves.extend(nfa.edges(node));
        }
        let default = subsets.state_of(wild);
        if default != DEAD {
            // No wildcard takes a slash, so it may never fall to the default.
            moves.push((b'/', 0));
        }
        moves.sort_unstable();
        self.steps += set.len() + wild.len() + moves.len();

        let first_edge = self.edges.len() as u32;
        for same_byte in moves.chunk_by(|one, two| one.0 == two.0) {
            let byte = same_byte[0].0;
            next.clear();
            if byte != b'/' {
                next.extend_from_slice(wild);
            }
            same_byte.iter().for_each(|&(_, to)| nfa.enter(to, next));
            self.steps += next.len();
            let target = subsets.state_of(next);
            if target != default {
                self.edges.push((byte, target));
            }
        }
        State {
            payload: 0,
            default,
            edges: first_edge..self.edges.len() as u32,
        }
    }
}

/// Buffers that outlive one state, to spare the allocator.
#[derive(Default)]
struct Scratch {
    wild: Vec<NodeId>,
    moves: Vec<(u8, NodeId)>,
    next: Vec<NodeId>,
}

/// The sets of nodes met so far. The one at index `i` is state `first + i`.
struct Subsets {
    first: StateId,
    known: IndexSet<Box<[NodeId]>>,
}

impl Subsets {
    fn state_of(&mut self, set: &mut Vec<NodeId>) -> StateId {
        if set.is_empty() {
            return DEAD;
        }
        set.sort_unstable();
        set.dedup();
        let known = self.known.get_index_of(set.as_slice());
        let index = known.unwrap_or_else(|| self.known.insert_full(set.as_slice().into()).0);
        self.first + index as StateId
    }
}

/// The nodes that `text` leads to from `root`.
fn after<M: Copy>(nfa: &Nfa<M>, root: NodeId, text: &str) -> Vec<NodeId> {
    let mut set = Vec::new();
    nfa.enter(root, &mut set);
    for byte in text.bytes() {
        for node in std::mem::take(&mut set) {
            if byte != b'/' {
                nfa.follow_wildcards(node, &mut set);
            }
            if let Some((_, child)) = nfa.edges(node).find(|edge| edge.0 == byte) {
                nfa.enter(child, &mut set);
            }
        }
        set.sort_unstable();
        set.dedup();
    }
    set
}
