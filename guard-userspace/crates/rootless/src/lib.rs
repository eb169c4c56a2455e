//! The engines that need no privilege: [`watch`] and [`seccomp`].

pub mod common;
pub mod seccomp;
pub mod watch;
