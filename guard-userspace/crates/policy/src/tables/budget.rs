//! The bounds that keep compiling quick and small, whatever the patterns.

use std::fmt::Display;

use guard_error::Failure;

use crate::model::SourcePlace;

/// The most nodes in the trie, and the most states in the deterministic automaton.
pub const MAX_STATES: usize = 250_000;
/// Trie nodes, rules and limits handled. Each step keeps only a few bytes, so this bounds memory too.
pub const MAX_STEPS: usize = 10_000_000;
/// The longest table: 8 MiB.
pub const MAX_WORDS: usize = 1 << 20;

pub fn too_complex(place: &SourcePlace, culprit: &dyn Display) -> Failure {
    Failure::new(
        "policy.too-complex",
        format_args!(
            "{place}: with `{culprit}`, the policies need more than the matcher's \
             {MAX_STATES} states or {} MiB",
            (MAX_WORDS * 8) >> 20
        ),
        "patterns with several wildcards in one name, such as `*a*`, multiply one another: \
         spell out the start or the end of the name. Patterns whose last name is `*word*` \
         also fit if they are all in one rule",
    )
}
