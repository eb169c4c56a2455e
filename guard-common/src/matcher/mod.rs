//! Which policies select a process, and which rules match a file.

pub mod gather;
pub mod identity;
pub mod names;
pub mod subject;
pub mod table;
