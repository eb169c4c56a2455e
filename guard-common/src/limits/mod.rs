//! What an open file has used, and whether that has reached a limit.

pub mod budget;
pub mod decision;
pub mod stream;
pub mod verdict;
pub mod walk;
