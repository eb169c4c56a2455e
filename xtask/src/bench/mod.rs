//! `bench`: what a guard costs, in instructions in a guest, or by this machine's clock.

mod figures;
mod peers;
mod rootfs;
mod tables;
mod targets;

use std::{ffi::OsString, io, path::PathBuf, process::Command};

use anyhow::{Result, ensure};
use clap::builder::PossibleValue;
use figures::{FLOOR, FOOTPRINT, Figures, MEASURES, SETUPS};
use rootfs::RootFs;

use crate::{
    arch::Arch,
    doctor::DoctorReport,
    guest::{Guest, GuestCommand, GuestKernel},
    host,
    process::CommandExt,
    product, workspace,
};

const GUEST_SECONDS: u64 = 3600;
const HOST_ROUNDS: usize = 11;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo xtask bench
  cargo xtask bench --check
  cargo xtask bench --host
  cargo xtask bench --rootless
  cargo xtask bench --peers
  cargo xtask bench --setups floor,tag --measures zero --profile")]
pub struct Args {
    /// Time the work on this machine, by turns with no guard and under seccomp
    #[arg(long, conflicts_with_all = ["check", "record", "profile", "setups"])]
    host: bool,
    /// With --host, load and time the eBPF engine too
    #[arg(long, requires = "host")]
    host_bpf: bool,
    /// Time whole jobs on this machine under the watch and seccomp engines, and how late watch acts
    #[arg(long, conflicts_with_all = ["host", "check", "record", "profile", "setups", "measures"])]
    rootless: bool,
    /// Compare with earlyoom, sandlock, nono and bubblewrap: the cost here, and accidents in a guest
    #[arg(long, conflicts_with_all = ["host", "rootless", "check", "record", "profile", "setups", "measures"])]
    peers: bool,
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
    #[arg(long, value_delimiter = ',', value_parser = SETUPS.map(with_help))]
    setups: Vec<String>,
    /// Measure only these, joined by commas
    #[arg(long, value_delimiter = ',', value_parser = MEASURES.map(with_help))]
    measures: Vec<String>,
    /// The guard to measure, instead of a static release build
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

fn with_help((name, label): (&'static str, &'static str)) -> PossibleValue {
    PossibleValue::new(name).help(label)
}

impl Args {
    pub fn run(mut self) -> Result<()> {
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
        let build = || product::static_binary(Arch::native()?);
        let readguard = self.binary.take().map_or_else(build, Ok)?;
        let rootfs = RootFs::new(&readguard, &product::bench()?)?;
        if self.peers {
            return peers::run(&rootfs);
        }
        if self.rootless {
            let mut bench = Command::new("env");
            bench
                .arg(rootfs.path_variable())
                .args(["bench", "rootless"]);
            return bench.current_dir(rootfs.work()).run();
        }
        if self.host {
            let table = tables::of_host(&self.time_on_host(&rootfs)?);
            print!("Median time for each call, and its multiple of no guard:\n\n{table}");
            return Ok(());
        }
        let figures = self.count_in_guests(&rootfs)?;
        // The counts would include the profiler's own instructions.
        if self.profile {
            return Ok(());
        }
        for (_, caption, table) in tables::of_guest(&figures) {
            println!("{caption}:\n\n{table}");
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
        Ok(())
    }

    fn count_in_guests(&self, rootfs: &RootFs) -> Result<Figures> {
        let archive = rootfs.pack(self.profile)?;
        let mut output = Vec::new();
        let mut boot = |no_bpf_lsm, words: Vec<String>| {
            let script = workspace::root().join("xtask/src/bench/guest.sh");
            let mut command = vec!["sh".into(), script.into(), archive.path().into()];
            command.extend(words.into_iter().map(OsString::from));
            let job = GuestCommand {
                command,
                env: Vec::new(),
                dir: "/".into(),
            };
            let guest = Guest {
                no_bpf_lsm,
                count_instructions: true,
                // Addresses decide the lengths of hash chains, so they must not be random.
                append: "nokaslr norandmaps".into(),
                timeout: GUEST_SECONDS,
                ..Guest::new(GuestKernel::V6_12)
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
                boot(no_bpf_lsm, self.session_args(&setups))?;
            }
        }
        if self.setups.iter().any(|setup| setup == FOOTPRINT) {
            boot(false, vec![FOOTPRINT.into()])?;
        }
        Figures::from_lines(&output)
    }

    fn time_on_host(&self, rootfs: &RootFs) -> Result<Figures> {
        let readguard = rootfs.bin().join("readguard");
        let mut setups = vec!["bare", "seccomp"];
        if self.host_bpf {
            // The floor's eBPF programs are loaded only where readguard's self-test has passed.
            let report = DoctorReport::of(host::as_root(readguard));
            let cause = report.findings.first().map(|finding| &*finding.cause);
            let cause = cause.unwrap_or("it needs root");
            ensure!(
                report.can_enforce,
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
            env.arg(rootfs.path_variable())
                .arg("bench")
                .args(self.session_args(&setups));
            output.extend(env.current_dir(rootfs.work()).bytes()?);
        }
        Figures::from_lines(&output)
    }

    fn session_args(&self, setups: &[&str]) -> Vec<String> {
        let mut words = vec![
            "session".into(),
            format!("--setups={}", setups.join(",")),
            format!("--measures={}", self.measures.join(",")),
        ];
        words.extend(self.profile.then(|| "--profile".into()));
        words.extend((!self.host).then(|| "--guest".into()));
        words
    }
}
