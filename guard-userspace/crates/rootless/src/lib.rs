//! The two engines that need no privilege.
//!
//! - [`watch`] polls a run's processes in `/proc`, and traces one only when it passes a limit.
//! - [`seccomp`] makes every open wait for a supervisor, so that a rule holds from the first byte.
//!
//! Start reading at either module's header. Both judge reads through `common/meter.rs`.
//! This crate must never know eBPF, the daemon's loop, or how an engine is chosen.

mod common;
pub mod seccomp;
pub mod watch;
