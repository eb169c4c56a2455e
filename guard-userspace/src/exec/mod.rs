//! Runs one command, guarded from its first instruction, or [`attach`]es to one that is running.
//!
//! Three processes take part:
//!
//! - The [`proxy`] is the process that the caller started. It forwards signals, and it stops,
//!   continues and dies as the command does.
//! - The [`keeper`] is its child. It holds the engine, adopts orphans, and ends with the command's
//!   last descendant.
//! - The [`command`] is the keeper's child, but stays in the caller's process group.

mod attach;
mod channel;
mod clients;
mod command;
mod group;
mod guarded_run;
mod history;
mod job_control;
mod keeper;
mod nesting;
mod notices;
mod options;
mod output;
mod proxy;
mod server;
mod signal_fd;
mod stderr;

use anyhow::Result;
use guard_linux::{process, signal};

use self::job_control::JobControl;
pub use self::{
    attach::attach,
    keeper::GUARD_FAILED,
    options::{ExecOptions, RunOptions},
};

/// Returns twice, in the proxy and in the keeper, each time with the status to exit with.
pub fn run(options: &ExecOptions) -> Result<u8> {
    let (to_keeper, to_proxy) = channel::pair()?;
    let signals = signal::block_all()?;
    let proxy = rustix::process::getpid();
    match process::fork()? {
        Some(keeper) => {
            drop(to_proxy);
            proxy::run(keeper, &to_keeper)
        }
        None => {
            drop(to_keeper);
            keeper::run(options, JobControl::new(proxy, to_proxy), signals);
            Ok(0)
        }
    }
}
