//! From text to a validated model to the tables that the kernel reads.

pub mod builtin;
pub mod caps;
pub mod catalog;
pub mod devices;
mod diagnostic;
pub mod document;
pub mod files;
pub mod limits;
mod load;
pub mod marks;
pub mod model;
pub mod names;
pub mod pattern;
pub mod precedence;
mod read;
mod schema;
pub mod share;
pub mod size;
pub mod tables;
mod yaml;

pub use self::{
    diagnostic::Diagnostics,
    files::require_ordinary,
    load::{Loaded, check, load, load_at_start, parse},
    schema::{crd, schema},
};

pub const API_VERSION: &str = "readguard.dev/v1alpha1";
pub const KIND: &str = "ReadPolicy";
