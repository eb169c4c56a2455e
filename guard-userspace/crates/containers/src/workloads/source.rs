//! What a source, which is Docker or one Kubernetes watch, sends to the daemon, and how it retries.

use std::{collections::BTreeMap, time::Duration};

use tokio::sync::mpsc;
use tracing::{debug, info, warn};

use super::{Sandbox, model::Workload};

/// A full queue makes a source wait, which pushes back on its server.
pub const QUEUE_LENGTH: usize = 256;
const FIRST_DELAY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkloadSource {
    Docker,
    Pods,
    Namespaces,
    Node,
    Policies,
    RuntimeClasses,
    Control,
    Pause,
}

impl WorkloadSource {
    pub const KUBERNETES: [Self; 7] = [
        Self::Pods,
        Self::Namespaces,
        Self::Node,
        Self::Policies,
        Self::RuntimeClasses,
        Self::Control,
        Self::Pause,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Pods => "pods",
            Self::Namespaces => "namespaces",
            Self::Node => "node",
            Self::Policies => "readpolicies",
            Self::RuntimeClasses => "runtimeclasses",
            Self::Control => "control",
            Self::Pause => "pause",
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum WorkloadUpdate {
    /// Everything that a source has now. What it leaves out has been deleted.
    Listed(WorkloadSource, Vec<Workload>),
    Changed(Workload),
    /// The source no longer has it, though its processes may still run.
    Deleted(Workload),
    /// The tag of each namespace that has one.
    NamespaceTags(BTreeMap<String, String>),
    /// The handler of each runtime class.
    RuntimeHandlers(BTreeMap<String, String>),
    /// A sandbox was found in the cgroup of the workload with this key.
    Sandboxed(u64, Sandbox),
    /// Whether a source is connected. The first `true` comes only after its full list.
    Up(WorkloadSource, bool),
}

/// Delays that double up to a limit, with jitter so that nodes do not retry in step.
pub struct Backoff {
    next: Duration,
    max: Duration,
}

impl Backoff {
    pub fn up_to(max: Duration) -> Self {
        Self {
            next: FIRST_DELAY,
            max,
        }
    }

    pub fn reset(&mut self) {
        self.next = FIRST_DELAY;
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        self.next = self.max.min(self.next * 2);
    }
}

/// A source's end of the channel. It logs an outage once, not once a retry.
/// The channel may carry other messages too.
pub struct SourceSender<Message> {
    pub source: WorkloadSource,
    updates: mpsc::Sender<Message>,
    up: Option<bool>,
}

impl<Message: From<WorkloadUpdate>> SourceSender<Message> {
    pub fn new(source: WorkloadSource, updates: &mpsc::Sender<Message>) -> Self {
        Self {
            source,
            updates: updates.clone(),
            up: None,
        }
    }

    pub fn is_open(&self) -> bool {
        !self.updates.is_closed()
    }

    pub fn is_up(&self) -> bool {
        self.up == Some(true)
    }

    pub async fn send(&self, update: impl Into<Message>) {
        // Fails only once the daemon is shutting down, which `is_open` shows.
        let _ = self.updates.send(update.into()).await;
    }

    pub async fn up(&mut self) {
        match self.up.replace(true) {
            Some(true) => return,
            Some(false) => info!("{}: connected", self.source.name()),
            None => {}
        }
        self.send(WorkloadUpdate::Up(self.source, true)).await;
    }

    pub async fn down(&mut self, cause: &str) {
        let (source, cause) = (self.source.name(), guard_text::printable(cause));
        if self.up.replace(false) == Some(false) {
            debug!("{source}: {cause}");
        } else {
            warn!("{source}: {cause}; retrying, and what is in force stays in force");
            self.send(WorkloadUpdate::Up(self.source, false)).await;
        }
    }
}
