//! `fuzz`: runs the targets of `guard-fuzz` under libFuzzer.
//!
//! `cargo fuzz` needs a nightly compiler, for its sanitizers. The parsers are safe Rust, so
//! coverage and overflow checks are enough, and stable Rust has those.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use crate::{host, process::CommandExt, workspace};

const SEEDS: &str = "guard-userspace/crates/fuzz/seeds";
const COVERAGE_FLAGS: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo xtask fuzz
  cargo xtask fuzz pattern policy --seconds 30")]
pub struct Args {
    /// Parsers to fuzz, one after another [default: all]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// How long each one runs
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let known = known_targets()?;
        let targets = if self.targets.is_empty() {
            &known
        } else {
            &self.targets
        };
        for name in targets {
            let all = known.join(", ");
            ensure!(
                known.contains(name),
                "no target is called `{name}`: choose from {all}"
            );
        }
        let fuzzer = build()?;
        let mut failed = Vec::new();
        for name in targets {
            eprintln!("xtask: fuzzing {name}");
            if !self.fuzz(&fuzzer, name)? {
                failed.push(name.as_str());
            }
        }
        let failed = failed.join(", ");
        ensure!(
            failed.is_empty(),
            "{failed} failed: `FUZZ_TARGET=NAME {} FILE` replays an input that is named above",
            fuzzer.display()
        );
        Ok(())
    }

    /// The corpus is kept, so that each run starts where the last one ended.
    fn fuzz(&self, fuzzer: &Path, name: &str) -> Result<bool> {
        let dir = workspace::target_dir().join("fuzz").join(name);
        fs::create_dir_all(dir.join("corpus"))?;
        let status = Command::new(fuzzer)
            .env("FUZZ_TARGET", name)
            .arg(format!("-max_total_time={}", self.seconds))
            .arg(format!("-artifact_prefix={}/", dir.display()))
            .args([
                "-timeout=10",
                "-verbosity=0",
                "-print_funcs=0",
                "-print_final_stats=1",
            ])
            .args([dir.join("corpus"), workspace::root().join(SEEDS).join(name)])
            .status()?;
        Ok(status.success())
    }
}

/// Each target has a directory of seeds.
fn known_targets() -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(workspace::root().join(SEEDS))? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.sort();
    Ok(names)
}

fn build() -> Result<PathBuf> {
    host::require("c++", "g++")?;
    // Naming the target keeps the flags away from build scripts, which have no libFuzzer to call.
    let target = Command::new("rustc")
        .args(["--print", "host-tuple"])
        .text()?;
    workspace::cargo()
        .args([
            "build",
            "--locked",
            "--package=guard-fuzz",
            "--features=libfuzzer",
        ])
        .args(["--profile=fuzz", "--target", &target])
        .env("RUSTFLAGS", COVERAGE_FLAGS)
        .run()?;
    Ok(workspace::target_dir().join(target).join("fuzz/fuzz"))
}
