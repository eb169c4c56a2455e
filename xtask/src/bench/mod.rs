//! `bench`: what a guard costs, in instructions in a guest, or by this machine's clock.

mod figures;
mod stage;
mod tables;
mod targets;

use std::{
    ffi::OsString,
    io,
    path::PathBuf,
    process::{Command, ExitCode},
};

use anyhow::{Result, ensure};
use clap::builder::PossibleValue;
use figures::{FLOOR, FOOTPRINT, Figures, MEASURES, SETUPS};
use stage::Stage;

use crate::{
    arch::Arch,
    cargo,
    doctor::Diagnosis,
    guest::{Guest, Job, Kernel},
    host,
    process::CommandExt,
    product,
};

const GUEST_SECONDS: u64 = 3600;
const HOST_ROUNDS: usize = 11;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo xtask bench
  cargo xtask bench --check
  cargo xtask bench --host
  cargo xtask bench --rootless
  cargo xtask bench --setups floor,tag --measures zero --profile")]
pub struct Bench {
    /// Time the work on this machine, by turns with no guard and under seccomp
    #[arg(long, conflicts_with_all = ["check", "record", "profile", "setups"])]
    host: bool,
    /// With --host, load and time the eBPF engine too
    #[arg(long, requires = "host")]
    host_bpf: bool,
    /// Time whole jobs on this machine under the watch and seccomp engines, and how late watch acts
    #[arg(long, conflicts_with_all = ["host", "check", "record", "profile", "setups", "measures"])]
    rootless: bool,
    /// Fail if a ratio is worse than the recorded one
    #[arg(long)]
    check: bool,
    /// Record the figures, and rewrite the manual's tables
    #[arg(long, conflicts_with_all = ["check", "setups", "measures", "profile", "binary"])]
    record: bool,
    /// Show which functions the instructions go to, instead of counting them
    #[arg(long, conflicts_with = "check")]
    profile: bool,
    /// Measure only under these, joined by commas
    #[arg(long, value_delimiter = ',', value_parser = SETUPS.map(explained))]
    setups: Vec<String>,
    /// Measure only these, joined by commas
    #[arg(long, value_delimiter = ',', value_parser = MEASURES.map(explained))]
    measures: Vec<String>,
    /// The guard to measure, instead of a static release build
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

fn explained((name, label): (&'static str, &'static str)) -> PossibleValue {
    PossibleValue::new(name).help(label)
}

impl Bench {
    pub fn run(mut self) -> Result<ExitCode> {
        if self.setups.is_empty() {
            self.setups = SETUPS.map(|(name, _)| name.to_owned()).into();
        }
        if self.measures.is_empty() {
            self.measures = MEASURES.map(|(name, _)| name.to_owned()).into();
        }
        ensure!(
            !self.check || self.setups == [FOOTPRINT] || self.setups.contains(&FLOOR.into()),
            "--check compares ratios to the floor: add `{FLOOR}` to --setups"
        );
        let readguard = match self.binary.take() {
            Some(binary) => binary,
            None => product::static_binary(Arch::native()?)?,
        };
        let stage = Stage::new(&readguard, &product::bench()?)?;
        if self.rootless {
            let mut bench = Command::new("env");
            bench.arg(stage.path_variable()).args(["bench", "rootless"]);
            bench.current_dir(stage.work()).run()?;
            return Ok(ExitCode::SUCCESS);
        }
        if self.host {
            let table = tables::of_host(&self.time_on_host(&stage)?);
            print!("Median time for each call, and its multiple of no guard:\n\n{table}");
            return Ok(ExitCode::SUCCESS);
        }
        let figures = self.count_in_guests(&stage)?;
        // The counts would include the profiler's own instructions.
        if self.profile {
            return Ok(ExitCode::SUCCESS);
        }
        for table in tables::of_guest(&figures) {
            println!("{}:\n\n{}", table.caption, table.text);
        }
        if self.record {
            figures.record()?;
            tables::rewrite_manual(&figures)?;
        }
        if self.check {
            let worse = figures.worse_than(&Figures::recorded()?)?;
            ensure!(
                worse.is_empty(),
                "worse than recorded:\n{}",
                worse.join("\n")
            );
            println!("No figure is worse than recorded.");
        }
        Ok(ExitCode::SUCCESS)
    }

    fn count_in_guests(&self, stage: &Stage) -> Result<Figures> {
        let archive = stage.pack(self.profile)?;
        let mut output = Vec::new();
        let mut boot = |no_bpf_lsm, words: Vec<String>| {
            let script = cargo::workspace().join("xtask/src/bench/guest.sh");
            let command = ["sh".into(), script.into(), archive.path().into()];
            let job = Job {
                command: (command
                    .into_iter()
                    .chain(words.into_iter().map(OsString::from)))
                .collect(),
                env: Vec::new(),
                folder: "/".into(),
            };
            let guest = Guest {
                no_bpf_lsm,
                count_instructions: true,
                // Where things lie decides how long their hash chains are.
                append: "nokaslr norandmaps".into(),
                timeout: GUEST_SECONDS,
                ..Guest::new(Kernel::V6_12)
            };
            let status = guest.run(&job, &mut output, io::stderr())?;
            ensure!(status == 0, "the guest ended with status {status}");
            Ok(())
        };
        let setups = self.setups.iter().map(String::as_str);
        let (fallback, others): (Vec<_>, Vec<_>) =
            (setups.filter(|&setup| setup != FOOTPRINT)).partition(|&setup| setup == "fallback");
        for (no_bpf_lsm, setups) in [(false, others), (true, fallback)] {
            if !setups.is_empty() {
                eprintln!("xtask: counting under {}", setups.join(", "));
                boot(
                    no_bpf_lsm,
                    [self.session(&setups), vec!["--guest".into()]].concat(),
                )?;
            }
        }
        if self.setups.iter().any(|setup| setup == FOOTPRINT) {
            boot(false, vec![FOOTPRINT.into()])?;
        }
        Figures::from_lines(&output)
    }

    fn time_on_host(&self, stage: &Stage) -> Result<Figures> {
        let readguard = stage.bin().join("readguard");
        let mut setups = vec!["bare", "seccomp"];
        if self.host_bpf {
            // Only a host that readguard has proven itself on is given any other eBPF program.
            let diagnosis = Diagnosis::by(host::as_root(readguard));
            let cause = diagnosis.findings.first().map(|finding| &*finding.cause);
            let cause = cause.unwrap_or("it needs root");
            ensure!(
                diagnosis.can_enforce,
                "the eBPF engine cannot be timed: {cause}"
            );
            setups.extend([FLOOR, "unselected", "tag"]);
        }
        let mut output = Vec::new();
        for round in 1..=HOST_ROUNDS {
            eprintln!(
                "xtask: round {round} of {HOST_ROUNDS} under {}",
                setups.join(", ")
            );
            let mut env = match self.host_bpf {
                true => host::as_root("env"),
                false => Command::new("env"),
            };
            env.arg(stage.path_variable())
                .arg("bench")
                .args(self.session(&setups));
            output.extend(env.current_dir(stage.work()).bytes()?);
        }
        Figures::from_lines(&output)
    }

    fn session(&self, setups: &[&str]) -> Vec<String> {
        let mut words = vec![
            "session".into(),
            format!("--setups={}", setups.join(",")),
            format!("--measures={}", self.measures.join(",")),
        ];
        words.extend(self.profile.then(|| "--profile".into()));
        words
    }
}
