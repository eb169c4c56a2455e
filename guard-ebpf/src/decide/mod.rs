//! The steps of deciding an open or a read. Start at [`verdict`].

mod call;
mod facts;
mod fast_path;
mod prefilter;
mod retention;
mod rules;
pub mod select;
mod stream;
pub mod verdict;
mod walk;
