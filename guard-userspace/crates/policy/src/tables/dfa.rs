//! Makes the trie deterministic by subset construction. Only a byte that some pattern has as a
//! literal gets an edge, and every other byte shares a default.

use std::{collections::HashMap, ops::Range};

use guard_error::Failure;
use indexmap::IndexSet;

use super::{
    budget::{MAX_STATES, MAX_STEPS, MAX_WORDS},
    nfa::{Nfa, NodeId},
    records::TableRecords,
};

/// An index into [`Dfa::states`].
pub type StateId = u32;
/// The state from which nothing can match.
const DEAD: StateId = 0;

#[derive(Default)]
pub struct DfaState {
    pub payload: u32,
    /// Where a byte without an edge leads.
    pub default: StateId,
    edges: Range<u32>,
}

pub struct Dfa {
    pub states: Vec<DfaState>,
    edges: Vec<(u8, StateId)>,
    steps: usize,
}

impl Dfa {
    pub fn new() -> Self {
        Self {
            states: vec![DfaState::default()],
            edges: Vec::new(),
            steps: 0,
        }
    }

    /// In rising order of byte.
    pub fn edges(&self, state: &DfaState) -> &[(u8, StateId)] {
        &self.edges[state.edges.start as usize..state.edges.end as usize]
    }

    /// Adds all that can be reached from `starts`, each a root of the trie and
    /// the text already read from it, and returns their states. `payload_of` turns the outputs of
    /// the patterns that end in a state into its payload, and adds its work to the count of steps.
    pub fn add<O: Copy, const N: usize>(
        &mut self,
        nfa: &Nfa<O>,
        starts: [(NodeId, &str); N],
        mut payload_of: impl FnMut(&mut [O], &mut TableRecords, &mut usize) -> u32,
        records: &mut TableRecords,
    ) -> Result<[StateId; N], Failure> {
        let mut subsets = Subsets {
            first: self.states.len() as StateId,
            known: IndexSet::new(),
        };
        let starts = starts.map(|(root, text)| subsets.state_of(&mut after(nfa, root, text)));
        let mut payloads = HashMap::new();
        let (mut set, mut ends, mut buffers) = (Vec::new(), Vec::new(), ExpandBuffers::default());
        while let Some(pending) = subsets
            .known
            .get_index(self.states.len() - subsets.first as usize)
        {
            set.clear();
            set.extend_from_slice(pending);
            let mut state = self.expand(nfa, &set, &mut subsets, &mut buffers);

            ends.clear();
            ends.extend(set.iter().filter(|&&node| !nfa.outputs(node).is_empty()));
            if let Some(&payload) = payloads.get(&ends) {
                state.payload = payload;
            } else if !ends.is_empty() {
                let outputs = ends.iter().flat_map(|&node: &NodeId| nfa.outputs(node));
                let mut outputs: Vec<O> = outputs.copied().collect();
                self.steps += outputs.len() + ends.len();
                state.payload = payload_of(&mut outputs, records, &mut self.steps);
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
    fn expand<O: Copy>(
        &mut self,
        nfa: &Nfa<O>,
        set: &[NodeId],
        subsets: &mut Subsets,
        buffers: &mut ExpandBuffers,
    ) -> DfaState {
        let ExpandBuffers {
            by_wildcard,
            moves,
            next,
        } = buffers;
        by_wildcard.clear();
        moves.clear();
        for &node in set {
            nfa.follow_wildcards(node, by_wildcard);
            moves.extend(nfa.edges(node));
        }
        let default = subsets.state_of(by_wildcard);
        if default != DEAD {
            // No wildcard matches a slash, so a slash needs its own edge to keep it from the default.
            moves.push((b'/', 0));
        }
        moves.sort_unstable();
        self.steps += set.len() + by_wildcard.len() + moves.len();

        let first_edge = self.edges.len() as u32;
        for same_byte in moves.chunk_by(|one, two| one.0 == two.0) {
            let byte = same_byte[0].0;
            next.clear();
            if byte != b'/' {
                next.extend_from_slice(by_wildcard);
            }
            same_byte.iter().for_each(|&(_, to)| nfa.enter(to, next));
            self.steps += next.len();
            let target = subsets.state_of(next);
            if target != default {
                self.edges.push((byte, target));
            }
        }
        DfaState {
            payload: 0,
            default,
            edges: first_edge..self.edges.len() as u32,
        }
    }
}

/// Buffers that are reused from state to state, to save allocations.
#[derive(Default)]
struct ExpandBuffers {
    by_wildcard: Vec<NodeId>,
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
fn after<O: Copy>(nfa: &Nfa<O>, root: NodeId, text: &str) -> Vec<NodeId> {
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
