//! The bounds that keep compiling quick and small, whatever the patterns.

use std::fmt::Display;

use guard_error::Failure;

use crate::model::Place;

/// In the trie, and again in the deterministic automaton.
pub const MAX_STATES: usize = 250_000;
/// Trie nodes, rules and limits handled. No step keeps more than a few bytes.
pub const MAX_STEPS: usize = 10_000_000;

pub fn too_complex(place: &Place, subject: &dyn Display) -> Failure {
    Failure::new(
        "policy.too-complex",
        format_args!(
            "{place}: with `{subject}`, the policies need more than the matcher's \
             {MAX_STATES} states or {} MiB",
            (super::MAX_WORDS * 8) >> 20
        ),
        "patterns with several wildcards in one name, such as `*a*`, multiply one another: \
         spell out the start or the end of the name. Patterns whose last name is `*word*` \
         also fit if they are all in one rule",
    )
}
