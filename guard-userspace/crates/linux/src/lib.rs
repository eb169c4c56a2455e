//! Wrappers for Linux: `/proc`, processes, signals, ptrace, mounts and users.
//!
//! The modules stand alone; start at [`thread`], which most callers use. This crate knows no
//! policy or engine. From `guard-common` it takes only what must match the BPF programs: the
//! hashes of selector names, and the list of pseudo-filesystems.

pub mod child;
pub mod cpu_clock;
pub mod file;
pub mod host;
pub mod inspector;
pub mod invocation;
pub mod lookup;
pub mod mark;
pub mod mounts;
pub mod passwd;
pub mod pid_namespace;
pub mod proc_fields;
pub mod process;
pub mod ptrace;
pub mod registers;
pub mod scheduler;
pub mod signal;
pub mod thread;
pub mod tree;
pub mod user;
pub mod user_dirs;
pub mod wait;
