//! The seccomp engine: a supervisor for one command, which needs no privilege.
//!
//! A [`filter`] stops the command's opens, and its reads of a [`window`] of
//! descriptors, until a thread of the keeper has answered. An ordinary file is
//! opened by the kernel as usual, and its reads are never stopped. A capped one
//! is opened by a [`stand_in`] and placed in the window. What cannot be put there
//! is left to a watcher. A [`shield`] keeps signals from failing the stopped calls.

mod debugging;
mod dispatch;
mod executing;
mod filter;
mod ledger;
mod lineage;
mod listener;
mod nesting;
mod opening;
mod pool;
mod proof;
mod reading;
mod refusal;
mod request;
mod shield;
mod stand_in;
mod start;
mod supervisor;
mod traffic;
mod window;

pub use self::{request::is_supervised, start::guard_this_thread};
