//! `e2e`: the shipped chart, image, Compose file and package, on real systems in a guest; and real [`agents`].
//!
//! A guest's scenarios are shell functions in `guest/`. This side builds the guest and calls them.

mod agents;
mod payload;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::arch::Arch;
use crate::machine::{Machine, Spec};
use crate::product;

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
    "uidmap",
    "dbus-user-session",
];

#[derive(Clone, Copy, clap::ValueEnum)]
enum Platform {
    /// A one-node cluster with a kubelet and containerd
    Kubernetes,
    /// A Docker engine with Compose
    Docker,
    /// The Debian package, under systemd
    Deb,
    /// Coding agents and their hooks, on this host, against a mock model
    Agents,
}

#[derive(clap::Args)]
pub struct E2e {
    platform: Platform,
    /// Run only these scenarios, after `install`
    scenarios: Vec<String>,
    /// Test this binary instead of building the static one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Afterwards, run each line of stdin in the guest
    #[arg(long)]
    keep: bool,
    /// End the guest after this many minutes
    #[arg(long, value_name = "MINUTES", default_value_t = 60)]
    timeout: u16,
}

impl Platform {
    /// `None` where no guest is needed.
    fn script(self) -> Option<&'static str> {
        match self {
            Self::Kubernetes => Some("kubernetes.sh"),
            Self::Docker => Some("docker.sh"),
            Self::Deb => Some("deb.sh"),
            Self::Agents => None,
        }
    }

    /// In the order in which they run.
    fn scenarios(self) -> &'static [&'static str] {
        match self {
            Self::Kubernetes => &[
                "refusal",
                "kinds",
                "privileges",
                "policies",
                "pausing",
                "continuity",
                "first_read",
                "uninstall",
                "manifests",
            ],
            Self::Docker => &[
                "refusal",
                "harms",
                "tasks",
                "unprivileged_exec",
                "first_read",
                "incident",
                "continuity",
                "uninstall",
                "rootless_podman",
            ],
            Self::Deb => &["refusal", "service", "upgrade", "removal"],
            Self::Agents => agents::NAMES,
        }
    }
}

impl E2e {
    pub fn run(self) -> Result<ExitCode> {
        let scenarios = self.chosen()?;
        let Some(script) = self.platform.script() else {
            let readguard = self.binary.map_or_else(|| product::debug_binary(&[]), Ok)?;
            return agents::run(&scenarios, &readguard).map(|()| ExitCode::SUCCESS);
        };
        ensure!(Arch::X86_64.is_native(), "this needs an x86_64 machine");
        let readguard = self
            .binary
            .clone()
            .map_or_else(|| product::static_binary(Arch::X86_64), Ok)?;
        let payload = payload::assemble(self.platform, &readguard)?;
        let mut machine = Machine::boot(&Spec {
            packages: PACKAGES,
            payload: payload.path(),
            memory_mib: 4096,
            timeout: Duration::from_secs(u64::from(self.timeout) * 60),
        })?;
        drop(payload);
        let mut run = |command: &str| machine.run(&format!(". /payload/guest/{script}; {command}"));

        let mut failed = Vec::new();
        if run("scenario install")? {
            for scenario in scenarios {
                if !run(&format!("scenario {scenario}"))? {
                    failed.push(scenario);
                }
            }
        } else {
            failed.push("install");
        }
        if self.keep {
            println!("The guest is up: type commands, and end with Ctrl-D.");
            for line in io::stdin().lines() {
                println!("=> {}", if run(&line?)? { "ok" } else { "failed" });
            }
        }
        ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
        println!("Every scenario that ran passed.");
        Ok(ExitCode::SUCCESS)
    }

    fn chosen(&self) -> Result<Vec<&'static str>> {
        let all = self.platform.scenarios();
        for name in &self.scenarios {
            ensure!(
                name == "install" || all.contains(&name.as_str()),
                "no scenario is called `{name}`: choose from install, {}",
                all.join(", ")
            );
        }
        let is_chosen = |name: &&str| {
            self.scenarios.is_empty() || self.scenarios.iter().any(|chosen| chosen == name)
        };
        Ok(all.iter().copied().filter(is_chosen).collect())
    }
}
