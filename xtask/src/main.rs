//! Build and test chores, run as `cargo xtask CHORE`.
//!
//! Start at [`Chore`]: each chore is a module with an `Args`. xtask links none of readguard's
//! crates, so it builds in seconds and can run while they are broken.

mod arch;
mod bench;
mod cache;
mod chart;
mod check;
mod conda;
mod debian;
mod dist;
mod doctor;
mod e2e;
mod ebpf;
mod fuzz;
mod guest;
mod host;
mod image;
mod incident;
mod machine;
mod process;
mod product;
mod python;
mod release;
mod run;
mod test;
mod toolchain;
mod workspace;

use std::process::exit;

use clap::Parser;

/// Build and test chores for readguard
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Build and start the guard, or with `-- CMD`, run one command under it
    Run(run::Args),
    /// Format-check, lint and unit-test some crates: by default, those with uncommitted changes
    Check(check::Args),
    /// Run the unit tests, then the enforcement tests in guests and on this machine
    Test(test::Args),
    /// Count the instructions that each call and some real work take, with and without a guard
    Bench(bench::Args),
    /// Feed random input to the parsers, under libFuzzer
    Fuzz(fuzz::Args),
    /// Replay an agent's runaway search, unguarded and then guarded
    Incident(incident::Args),
    /// Run a command as root in a throwaway QEMU guest that sees this machine's files
    Vm(guest::Args),
    /// Rebuild the checked-in eBPF object
    BuildEbpf(ebpf::Args),
    /// Run clippy on the eBPF programs
    ClippyEbpf,
    /// Build static binaries and packages into target/dist
    Dist(dist::Args),
    /// Write the container image as an OCI archive, without an engine
    Image(image::Args),
    /// Build everything that a release has, or push it to a registry
    #[command(subcommand)]
    Release(release::Args),
    /// Check the Helm chart and its alerts, and regenerate the files that derive from it
    Chart(chart::Args),
    /// Test the chart, the Compose file, the package, a release or the agents' hooks for real
    E2e(e2e::Args),
}

fn main() {
    let outcome = match Chore::parse() {
        Chore::Run(args) => args.run(),
        Chore::Check(args) => args.run(),
        Chore::Test(args) => args.run(),
        Chore::Bench(args) => args.run(),
        Chore::Fuzz(args) => args.run(),
        Chore::Incident(args) => args.run(),
        Chore::Dist(args) => args.run(),
        Chore::Image(args) => args.run(),
        Chore::Release(args) => args.run(),
        Chore::Chart(args) => args.run(),
        Chore::E2e(args) => args.run(),
        Chore::Vm(args) => args.run(),
        Chore::BuildEbpf(args) => args.run(),
        Chore::ClippyEbpf => ebpf::clippy(),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        exit(1);
    }
}
