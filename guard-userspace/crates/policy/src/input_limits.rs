//! How much policy text is accepted. Past any of these limits, loading is refused at once.

pub use guard_common::matcher::policy_set::MAX_POLICIES;
use guard_common::matcher::table::TASK_ENV_WORDS;

pub const MAX_FILE_BYTES: usize = 1 << 20;
pub const MAX_TOTAL_BYTES: usize = 16 << 20;
pub const MAX_FILES: usize = 1024;
/// Path patterns in all policies together, not counting the built-in sets.
pub const MAX_PATTERNS: usize = 4096;
/// Entries of `workloads` and `exclude` in all policies together.
pub const MAX_SELECTORS: usize = 4096;
/// YAML values in all files together, once aliases are expanded.
pub const MAX_NODES: usize = 250_000;
/// YAML's punctuation marks in one file, which bound the scanner's memory.
pub const MAX_PUNCTUATION: usize = 100_000;
pub const MAX_NESTING: usize = 32;
pub const MAX_MESSAGE_CHARS: usize = 1024;
/// The table's room for the name, less one byte for its `=`.
pub const MAX_TASK_ENV_BYTES: usize = 8 * TASK_ENV_WORDS as usize - 1;
