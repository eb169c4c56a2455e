//! Turns policy text into a validated [`model`], and compiles that into the table in which
//! every engine looks files up. Start at `read/parser.rs`, then [`tables::compile`].
//!
//! This crate does no I/O, and must never know of `/proc`, tokio or an engine. Facts about the
//! host come in as arguments, from `guard-resolve`.
//!
//! **To add a limit,** give it a `Kind` in `guard-common` and a key in `caps.rs`, which the
//! reader, the table and `explain` follow. Add its field to `document/mod.rs` and `write.rs`.
//! If it cannot trip on some files, refuse those in `pattern/counters.rs`.
//!
//! **To add a selector,** add it to `model/selector.rs`, `read/selector.rs`, `document/mod.rs`
//! and `write.rs`. `tables/selectors.rs` flags its use in the table, and `selectors.rs` of
//! `guard-resolve` gives the key by which a process matches it.

pub mod builtin;
pub mod caps;
pub mod devices;
mod diagnostic;
pub mod document;
pub mod explain;
pub mod input_limits;
pub mod model;
pub mod name_table;
pub mod names;
mod parse;
pub mod pattern;
pub mod precedence;
pub mod pseudo_file;
mod read;
mod schema;
pub mod share;
pub mod size;
pub mod tables;

pub use self::{
    diagnostic::{Diagnostics, Severity},
    model::{API_VERSION, KIND},
    parse::parse,
    read::{HostQueries, LintOptions, Loaded, Parser, check_size},
    schema::{crd, schema},
};
