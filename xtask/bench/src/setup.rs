//! The set-ups that are compared, and how each is put in force.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::{
    crowd::Crowd,
    floor,
    guard::{self, Guard},
    measure::Measure,
    name, peers, worker,
};

/// Every set-up that confines the worker denies it this file, which shows that it is in force.
pub const CANARY: &str = "/dev/full";
const MOST_POLICIES: usize = 256;
/// One sample in this many nanoseconds. It is prime, so that it keeps step with no loop.
const SAMPLE_PERIOD: &str = "10007";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Setup {
    Bare,
    Floor,
    Apparmor,
    Landlock,
    Seccomp,
    Unselected,
    Tag,
    Cgroup,
    /// Like `tag`, where BPF LSM is off.
    Fallback,
    UnselectedPolicies,
    TagPolicies,
    UnselectedCrowd,
    TagCrowd,
}

impl Setup {
    pub fn confines(self) -> bool {
        use Setup::*;
        !matches!(
            self,
            Bare | Floor | Unselected | UnselectedPolicies | UnselectedCrowd
        )
    }

    fn start_guard(self) -> Result<Option<Guard>> {
        use Setup::*;
        let (policies, mechanism) = match self {
            Bare | Floor | Apparmor | Landlock | Seccomp => return Ok(None),
            UnselectedPolicies | TagPolicies => (MOST_POLICIES, None),
            Fallback => (1, Some("fmod_ret")),
            _ => (1, None),
        };
        let guard = Guard::start(policies, &[])?;
        let actual = guard.mechanism()?;
        ensure!(
            mechanism.is_none_or(|wanted| wanted == actual),
            "the guard uses {actual}"
        );
        Ok(Some(guard))
    }
}

#[derive(clap::Args)]
pub struct Session {
    #[arg(long, value_delimiter = ',')]
    setups: Vec<Setup>,
    #[arg(long, value_delimiter = ',')]
    measures: Vec<Measure>,
    /// The machine is a guest, so workers get cgroups and pid namespaces of their own
    #[arg(long)]
    guest: bool,
    /// Show on stderr which functions each worker's time goes to
    #[arg(long)]
    profile: bool,
}

impl Session {
    pub fn run(self) -> Result<()> {
        self.setups
            .iter()
            .try_for_each(|&setup| self.try_out(setup))
    }

    fn try_out(&self, setup: Setup) -> Result<()> {
        use Setup::*;
        let _floor = (setup == Floor).then(floor::attach).transpose()?;
        if setup == Apparmor {
            peers::load_apparmor_profile()?;
        }
        let guard = setup.start_guard()?;
        let _crowd = (guard.as_ref())
            .filter(|_| matches!(setup, UnselectedCrowd | TagCrowd))
            .map(Crowd::under)
            .transpose()?;

        let policy = guard::policy_file(1)?;
        let mut words = Vec::new();
        if self.profile {
            words.extend([
                "perf",
                "record",
                "-qao",
                "perf.data",
                "-e",
                "cpu-clock",
                "-c",
                SAMPLE_PERIOD,
            ]);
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
