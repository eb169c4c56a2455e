//! Runs one command, guarded from its first instruction, or [`attach`]es to one that is running.
//!
//! Three processes take part. The **front** is the one that the caller sees: it
//! passes signals on, and stops, continues and dies as the command does. The
//! **keeper** holds the engine and adopts orphans; it ends with the command's
//! last descendant. The **command** is the keeper's child, but stays in the
//! caller's process group.

mod attach;
mod callers;
mod command;
mod front;
mod group;
mod inquiries;
mod job;
mod keeper;
mod link;
mod nesting;
mod output;
mod post;
mod stderr;

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::Result;
use guard_control::protocol::TagRequest;
use guard_engine::Scope;
use guard_linux::{process, signal, user::User};

pub use self::attach::attach;
use self::output::Output;
use crate::choose::Choice;

/// The statuses of timeout(1).
pub mod status {
    pub const TIMED_OUT: u8 = 124;
    pub const GUARD_FAILED: u8 = 125;
    pub const CANNOT_RUN: u8 = 126;
    pub const NOT_FOUND: u8 = 127;
}

/// What a run is held to, and where its events go.
pub struct Terms {
    pub policy_paths: Vec<PathBuf>,
    pub tagging: TagRequest,
    pub events: Option<PathBuf>,
}

impl Terms {
    /// Opens the files that the caller has named, with their own rights. The policies come
    /// first, so a bad one creates no file.
    fn open(&self, user: Option<&User>) -> Result<(Option<Scope>, Output)> {
        let open = || {
            let mut scope = None;
            if !self.policy_paths.is_empty() {
                let loaded = guard_resolve::load(&self.policy_paths)?;
                loaded.warnings.print();
                scope = Some(Scope::new(
                    loaded.policies,
                    &self.tagging.tag,
                    self.tagging.audit,
                )?);
            }
            Ok((scope, Output::open(self)?))
        };
        user.map_or_else(open, |user| user.act(open))
    }
}

pub struct Plan {
    pub engine: Choice,
    pub terms: Terms,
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
