//! `e2e`: the shipped chart, image, Compose file and package, on real systems in a guest.
//!
//! The scenarios are shell functions in `guest/`. This side builds the guest and calls them.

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
    fn script(self) -> &'static str {
        match self {
            Self::Kubernetes => "kubernetes.sh",
            Self::Docker => "docker.sh",
            Self::Deb => "deb.sh",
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
            Self::Deb => &["refusal", "upgrade", "removal"],
        }
    }
}

impl E2e {
    pub fn run(self) -> Result<ExitCode> {
        let scenarios = self.chosen()?;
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
        let script = self.platform.script();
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
