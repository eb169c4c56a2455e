//! Sums up event logs, and suggests a policy from them.

mod log;
mod render;
mod suggest;
mod summary;

pub use self::{
    log::{read, read_lines},
    render::{write_json, write_text},
    suggest::{SuggestOptions, Suggestion},
    summary::Summary,
};
