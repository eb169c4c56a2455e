//! Runs one command, guarded from its first instruction.
//!
//! Three processes take part. The **front** is the one that the caller sees: it
//! passes signals on, and stops, continues and dies as the command does. The
//! **keeper** holds the engine and adopts orphans; it ends with the command's
//! last descendant. The **command** is the keeper's child, but stays in the
//! caller's process group.

mod command;
mod front;
mod group;
mod inquiries;
mod job;
mod keeper;
mod link;
mod output;

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::Result;

use crate::{
    control::protocol::TagRequest,
    engine::Choice,
    sys::{process, signal},
};

/// The statuses of timeout(1).
pub mod status {
    pub const TIMED_OUT: u8 = 124;
    pub const GUARD_FAILED: u8 = 125;
    pub const CANNOT_RUN: u8 = 126;
    pub const NOT_FOUND: u8 = 127;
}

pub struct Plan {
    pub engine: Choice,
    pub policy_paths: Vec<PathBuf>,
    pub tagging: TagRequest,
    pub events: Option<PathBuf>,
    pub timeout: Option<Duration>,
    pub kill_after: Duration,
    pub state_dir: PathBuf,
    pub program: OsString,
    pub arguments: Vec<OsString>,
}

/// Returns the status to exit with, in the front and in the keeper.
pub fn run(plan: &Plan) -> Result<u8> {
    let (to_keeper, to_front) = link::pair()?;
    let signals = signal::block_all()?;
    let front = rustix::process::getpid();
    match process::fork()? {
        Some(keeper) => {
            drop(to_front);
            front::attend(keeper, &to_keeper)
        }
        None => {
            drop(to_keeper);
            keeper::keep(plan, job::Job::new(front, to_front), signals);
            Ok(0)
        }
    }
}
