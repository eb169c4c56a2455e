//! From text to a validated model to the tables that the kernel reads.

pub mod builtin;
pub mod caps;
pub mod catalog;
mod checks;
pub mod devices;
mod diagnostic;
pub mod document;
pub mod explain;
pub mod limits;
pub mod model;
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
mod yaml;

pub use self::{
    checks::{Checks, Host},
    diagnostic::Diagnostics,
    parse::{Loaded, Parser, check_size, parse},
    schema::{crd, schema},
};

pub const API_VERSION: &str = "readguard.dev/v1alpha1";
pub const KIND: &str = "ReadPolicy";
