//! Reads YAML or JSON into the model, and reports many mistakes in one pass.
//!
//! `parser` hands each text to `yaml`, and each document to `object`. That calls `spec`, which
//! calls `selector`, `rule` and `lint`. All of them read values through `field`.

mod field;
mod limit;
mod lint;
pub mod object;
mod parser;
pub(crate) mod process_rule;
pub mod rule;
pub mod selector;
pub mod spec;
mod state;
mod yaml;

pub use self::{
    lint::options::{HostQueries, LintOptions},
    parser::{Loaded, Parser, check_size},
    state::IncludableSets,
};
