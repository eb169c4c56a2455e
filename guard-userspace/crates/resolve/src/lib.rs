//! Resolves what a policy names on this host: its files, devices, users and programs, and the
//! pseudo-file that a path leads to. `guard-policy` does no I/O, and gets these facts from here.
//!
//! Start at `load.rs` for policies, and at `walk.rs` for paths. This crate must never know of
//! engines, events or containers.

pub mod devices;
mod handle;
mod load;
mod locate;
mod pids;
pub mod policy_files;
mod resolved_file;
pub mod selectors;
pub mod user_policies;
mod walk;

pub use self::{
    handle::{device, may_be_pseudo_file, real_path},
    load::{check, load, load_at_start},
    locate::{Located, locate, locate_for},
    resolved_file::ResolvedFile,
    walk::{PathLookup, WalkStep, WalkedPath},
};
