//! Measures the same work under each set-up, and prints one line of JSON for each figure.
//!
//! It starts in a directory that holds `tree` and `unit.c`, with `readguard` on the `PATH`.

mod crowd;
mod floor;
mod footprint;
mod guard;
mod measure;
mod peers;
mod rootless;
mod setup;
mod worker;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::setup::Session;

#[derive(Parser)]
enum Role {
    /// Put each set-up in force in turn, and start a worker under it
    Session(Session),
    /// Do the work, and time it
    Worker(worker::Worker),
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
    match Role::parse() {
        Role::Session(session) => session.run(),
        Role::Worker(worker) => worker.run(),
        Role::Crowd => crowd::gather(),
        Role::Footprint => footprint::measure(),
        Role::Rootless => rootless::measure(),
        Role::Stream { seconds } => rootless::stream(seconds),
    }
}

fn report(setup: &str, measure: &str, value: f64) {
    let figure = serde_json::json!({ "setup": setup, "measure": measure, "value": value });
    println!("{figure}");
}

/// The word for `value` on the command line, and in reports.
fn name(value: impl ValueEnum) -> String {
    (value.to_possible_value()).map_or_else(String::new, |word| word.get_name().to_owned())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
