//! What a source tells the daemon, and how it retries.

use std::{collections::BTreeMap, time::Duration};

use tokio::sync::mpsc;
use tracing::{debug, info, warn};

use super::{Sandbox, model::Workload};

/// A full queue makes a source wait, which pushes back on its server.
pub const QUEUE: usize = 256;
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
pub enum Update {
    /// Everything that a source has now. What it left out has departed.
    Listed(WorkloadSource, Vec<Workload>),
    Changed(Workload),
    /// The source is done with it, though its processes may not be.
    Departed(Workload),
    /// The tag of each namespace that has one.
    NamespaceTags(BTreeMap<String, String>),
    /// The handler of each runtime class.
    RuntimeHandlers(BTreeMap<String, String>),
    /// This was found in the cgroup of the workload with this key.
    Sandboxed(u64, Sandbox),
    /// A source is first up only after it has sent all that it has.
    Up(WorkloadSource, bool),
}

/// Delays that double up to a limit, spread so that nodes do not retry in step.
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Self {
        Self {
            next: FIRST_DELAY,
            longest,
        }
    }

    pub fn reset(&mut self) {
        self.next = FIRST_DELAY;
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        self.next = self.longest.min(self.next * 2);
    }
}

/// A source's end of the channel. It logs an outage once, not once a retry.
/// The channel may carry more than [`Update`]s.
pub struct Link<Message> {
    source: WorkloadSource,
    updates: mpsc::Sender<Message>,
    up: Option<bool>,
}

impl<Message: From<Update>> Link<Message> {
    pub fn new(source: WorkloadSource, updates: &mpsc::Sender<Message>) -> Self {
        Self {
            source,
            updates: updates.clone(),
            up: None,
        }
    }

    pub fn source(&self) -> WorkloadSource {
        self.source
    }

    pub fn is_open(&self) -> bool {
        !self.updates.is_closed()
    }

    pub fn is_up(&self) -> bool {
        self.up == Some(true)
    }

    pub async fn send(&self, update: impl Into<Message>) {
        // Fails only once the daemon is leaving, which `is_open` tells.
        let _ = self.updates.send(update.into()).await;
    }

    pub async fn up(&mut self) {
        match self.up.replace(true) {
            Some(true) => return,
            Some(false) => info!("{}: connected", self.source.name()),
            None => {}
        }
        self.send(Update::Up(self.source, true)).await;
    }

    pub async fn down(&mut self, cause: &str) {
        let (source, cause) = (self.source.name(), guard_text::printable(cause));
        if self.up.replace(false) == Some(false) {
            debug!("{source}: {cause}");
        } else {
            warn!("{source}: {cause}; retrying, and what is in force stays in force");
            self.send(Update::Up(self.source, false)).await;
        }
    }
}
