//! Puts each set-up in force in turn, and starts a worker under it.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::{
    floor, guard, idle::IdleProcesses, measure::BenchMeasure, peers, report::name,
    setup::BenchSetup, worker,
};

/// The profiler's period in nanoseconds. It is prime, so that samples do not align with a loop.
const SAMPLE_PERIOD: &str = "10007";

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_delimiter = ',')]
    setups: Vec<BenchSetup>,
    #[arg(long, value_delimiter = ',')]
    measures: Vec<BenchMeasure>,
    /// The machine is a guest, so workers get cgroups and pid namespaces of their own
    #[arg(long)]
    guest: bool,
    /// Show on stderr which functions each worker's time goes to
    #[arg(long)]
    profile: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        self.setups
            .iter()
            .try_for_each(|&setup| self.measure_under(setup))
    }

    fn measure_under(&self, setup: BenchSetup) -> Result<()> {
        use BenchSetup::*;
        let _floor = (setup == Floor).then(floor::attach).transpose()?;
        if setup == Apparmor {
            peers::load_apparmor_profile()?;
        }
        let guard = setup.start_guard()?;
        let _crowd = (guard.as_ref())
            .filter(|_| matches!(setup, UnselectedCrowd | TagCrowd))
            .map(IdleProcesses::under)
            .transpose()?;

        let policy = guard::policy_file(1)?;
        let mut words = Vec::new();
        if self.profile {
            words.extend(["perf", "record", "-qao", "perf.data"]);
            words.extend(["-e", "cpu-clock", "-c", SAMPLE_PERIOD]);
        }
        let path = policy.path().display().to_string();
        match (&guard, setup) {
            (Some(guard), Tag | Fallback | TagPolicies | TagCrowd) => words.extend(guard.exec()),
            (_, Seccomp) => {
                words.extend(["readguard", "exec", "--engine=seccomp", "--policy", &path]);
                words.extend(["--events=/dev/null", "--"]);
            }
            _ => {}
        }
        if self.guest {
            // So that `ps` lists the same processes under every set-up.
            words.extend(["unshare", "--pid", "--fork", "--mount-proc"]);
        }
        let worker = worker::words(setup, &self.measures)?;
        words.extend(worker.iter().map(String::as_str));
        let mut command = Command::new(words[0]);
        if self.guest {
            worker::put_in_cgroup(&mut command, setup)?;
        }
        let status = command.args(&words[1..]).status()?;
        ensure!(status.success(), "the worker for {} failed", name(setup));

        if self.profile {
            eprintln!("Under {}, with all measures together:", name(setup));
            Command::new("perf")
                .args(["report", "--stdio", "-q", "--sort=comm,sym"])
                .args(["--percent-limit=0.3", "-i", "perf.data"])
                .stdout(std::io::stderr())
                .status()?;
        }
        Ok(())
    }
}
