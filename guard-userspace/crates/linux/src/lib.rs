//! Processes and host facts, with no BPF.

pub mod account;
pub mod child;
pub mod cpu_clock;
pub mod examiner;
pub mod file;
pub mod host;
pub mod invocation;
pub mod look_up;
pub mod mark;
pub mod mounts;
pub mod pid_namespace;
pub mod process;
pub mod ptrace;
pub mod registers;
pub mod scheduler;
pub mod signal;
pub mod thread;
pub mod tree;
pub mod user;
pub mod wait;
