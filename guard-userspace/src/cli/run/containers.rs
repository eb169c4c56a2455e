//! The flags of `run` for containers and clusters.

use std::{env, net::SocketAddr, time::Duration};

use guard_containers::{kubernetes::GuardPod, workloads::PodRef};
use guard_error::Failure;

use crate::cli::flags;

const DEFAULT_DOCKER_HOST: &str = "unix:///var/run/docker.sock";
const MAX_HOLD: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
#[command(next_help_heading = "Containers and clusters")]
#[command(group = clap::ArgGroup::new("source").multiple(true))]
pub struct ContainerArgs {
    /// Follow the containers of the engine at DOCKER_HOST, or at /var/run/docker.sock
    #[arg(long, group = "source")]
    docker: bool,

    /// Follow this node's pods and the cluster's ReadPolicy objects
    ///
    /// Needs NODE_NAME, POD_NAMESPACE, POD_NAME and POD_UID. The built-in default
    /// policy does not apply.
    #[arg(long, group = "source")]
    kubernetes: bool,

    /// Hold a pod or container to `baseline` until its labels are known, for at most this long
    #[arg(long, value_name = "DURATION", value_parser = hold, requires = "source")]
    pub hold_unknown: Option<Duration>,

    /// Remove this taint from the node once the guard is ready
    #[arg(long, value_name = "KEY", requires = "kubernetes")]
    pub remove_taint: Option<String>,

    /// With --kubernetes: on SIGTERM, unload if this DaemonSet of the guard's namespace has been deleted, or has left this node
    #[arg(long, value_name = "DAEMONSET", env = "READGUARD_UNLOAD_WITH")]
    pub unload_with: Option<String>,

    /// If this host cannot enforce, stay running and say so, instead of exiting
    #[arg(long)]
    pub stay_up: bool,

    /// Serve /metrics, /healthz and /readyz here, such as 127.0.0.1:9464 or :9464
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub metrics: Option<SocketAddr>,
}

impl ContainerArgs {
    pub fn docker_host(&self) -> Option<String> {
        self.docker
            .then(|| variable("DOCKER_HOST").unwrap_or_else(|| DEFAULT_DOCKER_HOST.to_owned()))
    }

    pub fn own_pod(&self) -> Result<Option<GuardPod>, Failure> {
        if !self.kubernetes {
            return Ok(None);
        }
        let needed = |name, field| {
            variable(name).ok_or_else(|| {
                Failure::new(
                    "kubernetes.no-identity",
                    format_args!("`--kubernetes` needs the environment variable {name}"),
                    format_args!("set it in the pod, with `valueFrom: {{ fieldRef: {{ fieldPath: {field} }} }}`"),
                )
            })
        };
        Ok(Some(GuardPod {
            node: needed("NODE_NAME", "spec.nodeName")?,
            pod: PodRef {
                namespace: needed("POD_NAMESPACE", "metadata.namespace")?,
                name: needed("POD_NAME", "metadata.name")?,
                uid: needed("POD_UID", "metadata.uid")?,
            },
        }))
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn hold(text: &str) -> Result<Duration, &'static str> {
    (flags::duration(text).ok())
        .filter(|hold| !hold.is_zero() && *hold <= MAX_HOLD)
        .ok_or("give a time above zero and up to 1h, such as 30s")
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let (host, port) = text.rsplit_once(':').unwrap_or_default();
    let host = match host {
        "" => "0.0.0.0",
        "localhost" => "127.0.0.1",
        // The downward API gives an IPv6 address without brackets.
        host => host.trim_start_matches('[').trim_end_matches(']'),
    };
    (host.parse().ok().zip(port.parse().ok()))
        .map(|(host, port)| SocketAddr::new(host, port))
        .ok_or("give an IP address and a port, such as 127.0.0.1:9464")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_takes_the_usual_forms() {
        for (text, expected) in [
            (":9464", Some("0.0.0.0:9464")),
            ("localhost:1", Some("127.0.0.1:1")),
            ("[::]:9464", Some("[::]:9464")),
            ("fd00::7:9464", Some("[fd00::7]:9464")),
            ("9464", None),
            ("127.0.0.1", None),
            (":65536", None),
        ] {
            let found = address(text).ok().map(|address| address.to_string());
            assert_eq!(found.as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn a_hold_always_ends() {
        assert_eq!(hold("30s"), Ok(Duration::from_secs(30)));
        assert!(
            ["0s", "2h", "soon"]
                .into_iter()
                .all(|text| hold(text).is_err())
        );
    }
}
