//! Processes and host facts, with no BPF.

pub mod child;
pub mod examiner;
pub mod file;
pub mod host;
pub mod invocation;
pub mod pid_namespace;
pub mod process;
pub mod signal;
pub mod thread;
pub mod tree;
pub mod user;
pub mod wait;
