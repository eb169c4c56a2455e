//! How much an open file has used of each kind of limit. Nothing here knows a policy.

pub mod access;
pub mod open_file;
pub mod retention;
pub mod stream;
pub mod usage;
pub mod walk;
