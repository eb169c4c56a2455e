//! `e2e`: the shipped chart, image, Compose file and package, on real systems in a guest;
//! real [`agents`]; and a [`release`].
//!
//! A guest's scenarios are shell functions in `guest/`. This module builds the guest and calls them.

mod agents;
mod payload;
mod platform;
mod release;
mod session;

use std::{io, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};

use self::{platform::Platform, session::ScenarioRunner};
use crate::{arch::Arch, machine::Machine, process::value_name, product};

const PACKAGES: &[&str] = &[
    "containerd",
    "runc",
    "containernetworking-plugins",
    "docker.io",
    "docker-cli",
    "docker-compose",
    "etcd-server",
    "iptables",
    "bpftool",
    "curl",
    "jq",
    "openssl",
    "podman",
    "prometheus",
    "promtool",
    "runsc",
    "uidmap",
    "dbus-user-session",
];

#[derive(clap::Args)]
pub struct Args {
    platform: Platform,
    /// Run only these scenarios, after `install`
    scenarios: Vec<String>,
    /// Test this binary instead of building the static one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// For `agents`: use this machine even if Yama is not at 1 here, which is far quicker than a guest
    #[arg(long)]
    host: bool,
    /// Afterwards, run each line of stdin in the guest
    #[arg(long)]
    keep: bool,
    /// End the guest after this many minutes
    #[arg(long, value_name = "MINUTES", default_value_t = 120)]
    timeout: u16,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let scenarios = self.chosen()?;
        if self.platform == Platform::Release {
            return release::run();
        }
        if self.platform == Platform::Agents {
            return agents::run(
                &scenarios,
                &product::given_or_debug(self.binary.as_deref())?,
                self.host,
            );
        }
        ensure!(Arch::X86_64.is_native(), "this needs an x86_64 machine");
        let readguard = (self.binary).map_or_else(|| product::static_binary(Arch::X86_64), Ok)?;
        let payload = payload::assemble(self.platform, &scenarios, &readguard)?;
        let timeout = Duration::from_mins(self.timeout.into());
        let machine = Machine::boot(PACKAGES, payload.path(), timeout)?;
        drop(payload);
        let mut session = ScenarioRunner::new(machine, value_name(self.platform))?;
        if session.scenario("install")? {
            for scenario in scenarios {
                session.scenario(&scenario)?;
            }
        }
        let result = session.summarise();
        if self.keep {
            println!("The guest is up: type commands, and end with Ctrl-D.");
            for line in io::stdin().lines() {
                let succeeded = session.command(&line?, |line| println!("{line}"))?;
                println!("=> {}", if succeeded { "ok" } else { "failed" });
            }
        }
        result
    }

    fn chosen(&self) -> Result<Vec<String>> {
        let mut all = self.platform.scenarios()?;
        for name in &self.scenarios {
            ensure!(
                name == "install" || all.contains(name),
                "no scenario is called `{name}`: choose from install, {}",
                all.join(", ")
            );
        }
        all.retain(|name| self.scenarios.is_empty() || self.scenarios.contains(name));
        Ok(all)
    }
}
