//! Kernel objects, as addresses with accessors.
//!
//! Reading a bad address yields zero, so no accessor can fault or fail.

mod direct;
mod file;
mod helpers;
mod iterator;
pub mod offsets;
pub mod ownership;
mod path;
pub mod strings;
mod task;

pub(crate) use self::offsets::layout;
pub use self::{
    direct::{HookedFile, SyscallRegs, address, position_of_kiocb},
    file::File,
    helpers::{argument, now_ns, opaque, random, read},
    iterator::IterContext,
    path::{MountedPath, NameTree, PathStep},
    task::Task,
};

/// What an LSM hook returns to let a call go ahead.
pub const ALLOW: i32 = 0;
