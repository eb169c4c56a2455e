//! Measures the same work under each set-up, and prints one line of JSON for each figure.
//! A set-up is one way to guard a process, or none. Start reading at `session`.
//!
//! It starts in a directory that holds `tree` and `unit.c`, with `readguard` on the `PATH`.

mod floor;
mod footprint;
mod guard;
mod idle;
mod measure;
mod peers;
mod report;
mod rootless;
mod session;
mod setup;
mod worker;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Subcommand {
    /// Put each set-up in force in turn, and start a worker under it
    Session(session::Args),
    /// Do the work, and time it
    Worker(worker::Args),
    /// Keep many processes alive until stdin closes
    Crowd,
    /// Measure an idle guard, and a stand-alone `exec`
    Footprint,
    /// Time `exec` under the engines that need no root, and print tables
    Rootless,
    /// Sleep, and then read `pagemap` until that is refused
    Stream { seconds: f64 },
}

fn main() -> Result<()> {
    match Subcommand::parse() {
        Subcommand::Session(session) => session.run(),
        Subcommand::Worker(worker) => worker.run(),
        Subcommand::Crowd => idle::run(),
        Subcommand::Footprint => footprint::measure(),
        Subcommand::Rootless => rootless::measure(),
        Subcommand::Stream { seconds } => rootless::stream(seconds),
    }
}
