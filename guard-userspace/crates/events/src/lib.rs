//! Turns an engine's decisions into lines that people and programs read, and reads such logs back.
//!
//! Start with [`model::Event`]. A [`Describer`] makes one from what an engine saw, a [`Coalescer`]
//! folds its repeats, and a [`Sink`] hands it to a [`writer`], or to an agent's [`digest`].
//! [`report`] sums up a finished log.
//!
//! This crate must never know how an engine makes a decision.

mod coalesce;
mod describe;
pub mod digest;
pub mod history;
pub mod log_file;
pub mod model;
pub mod path;
pub mod process_rule;
pub mod render;
pub mod report;
mod sink;
pub mod writer;

pub use self::{
    coalesce::Coalescer,
    describe::{Describer, RawEvent, ReaderInfo},
    sink::{RunEvent, Sink},
};
