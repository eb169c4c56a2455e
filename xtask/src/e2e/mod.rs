//! `e2e`: the shipped chart, image, Compose file and package, on real systems in a guest; real [`agents`];
//! and a [`release`].
//!
//! A guest's scenarios are shell functions in `guest/`. This side builds the guest and calls them.

mod agents;
mod payload;
mod release;
mod session;

use std::{io, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};

use self::session::Session;
use crate::{
    arch::Arch,
    machine::{Machine, Spec},
    product,
};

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

#[derive(Clone, Copy, clap::ValueEnum)]
enum Platform {
    /// A cluster with containerd, and a second node that is a container, as in kind
    Kubernetes,
    /// A Docker engine with Compose
    Docker,
    /// The Debian package, under systemd
    Deb,
    /// Coding agents and their hooks, on this host, against a mock model
    Agents,
    /// A release of the last commit, pushed to a registry on loopback and pulled back
    Release,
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
    #[arg(long, value_name = "MINUTES", default_value_t = 120)]
    timeout: u16,
}

impl Platform {
    /// `None` where no guest is needed.
    fn script(self) -> Option<&'static str> {
        match self {
            Self::Kubernetes => Some("kubernetes"),
            Self::Docker => Some("docker"),
            Self::Deb => Some("deb"),
            Self::Agents | Self::Release => None,
        }
    }

    /// In the order in which they run.
    fn scenarios(self) -> &'static [&'static str] {
        match self {
            Self::Kubernetes => &[
                "refusal",
                "memory",
                "kinds",
                "sandbox",
                "privileges",
                "policies",
                "pausing",
                "continuity",
                "outages",
                "first_read",
                "rendered",
                "preflight",
                "second_node",
                "monitoring",
                "rollout",
                "narrowing",
                "uninstall",
                "upgrade",
                "removal",
                "manifests",
            ],
            Self::Docker => &[
                "refusal",
                "harms",
                "tasks",
                "sandbox",
                "unprivileged_exec",
                "first_read",
                "incident",
                "continuity",
                "uninstall",
                "rootless_podman",
            ],
            Self::Deb => &[
                "refusal",
                "service",
                "rootless_engine",
                "upgrade",
                "removal",
            ],
            Self::Agents => agents::NAMES,
            Self::Release => &[],
        }
    }
}

impl E2e {
    pub fn run(self) -> Result<ExitCode> {
        let scenarios = self.chosen()?;
        if matches!(self.platform, Platform::Release) {
            return release::run().map(|()| ExitCode::SUCCESS);
        }
        let Some(script) = self.platform.script() else {
            let readguard = self.binary.map_or_else(|| product::debug_binary(&[]), Ok)?;
            return agents::run(&scenarios, &readguard).map(|()| ExitCode::SUCCESS);
        };
        ensure!(Arch::X86_64.is_native(), "this needs an x86_64 machine");
        let readguard = self
            .binary
            .clone()
            .map_or_else(|| product::static_binary(Arch::X86_64), Ok)?;
        let payload = payload::assemble(self.platform, &scenarios, &readguard)?;
        let machine = Machine::boot(&Spec {
            packages: PACKAGES,
            payload: payload.path(),
            memory_mib: 4096,
            timeout: Duration::from_secs(u64::from(self.timeout) * 60),
        })?;
        drop(payload);
        let mut session = Session::new(machine, script)?;
        if session.scenario("install")? {
            for scenario in scenarios {
                session.scenario(scenario)?;
            }
        }
        let verdict = session.summarise();
        if self.keep {
            println!("The guest is up: type commands, and end with Ctrl-D.");
            for line in io::stdin().lines() {
                let has_worked = session.command(&line?, |line| println!("{line}"))?;
                println!("=> {}", if has_worked { "ok" } else { "failed" });
            }
        }
        verdict.map(|()| ExitCode::SUCCESS)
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
