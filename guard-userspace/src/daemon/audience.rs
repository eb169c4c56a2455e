//! Everyone in the daemon who adds to an event or hears of it.

use super::{Daemon, containers::Containers, listeners::Listeners};
use crate::{
    engine::bpf::Pipeline,
    event::{RunEvent, Sink},
    metrics::Refusals,
    workload::containers::notices::Notice,
};

pub struct Everyone<'a> {
    pub listeners: &'a mut Listeners,
    pub containers: &'a mut Containers,
    pub refusals: &'a mut Refusals,
}

impl Daemon<'_> {
    /// Publishes what is ready. Returns false if records are still waiting.
    pub(super) fn pump(&mut self) -> bool {
        let (pipeline, mut everyone) = self.audience();
        pipeline.pump(&mut everyone)
    }

    pub(super) fn flush(&mut self, run: u64) {
        let (pipeline, mut everyone) = self.audience();
        pipeline.flush(Some(run), &mut everyone);
    }

    fn audience(&mut self) -> (&mut Pipeline, Everyone<'_>) {
        let everyone = Everyone {
            listeners: &mut self.listeners,
            containers: self.containers,
            refusals: &mut self.refusals,
        };
        (&mut self.pipeline, everyone)
    }
}

impl Sink for Everyone<'_> {
    fn enrich(&mut self, found: &mut RunEvent) {
        self.containers.registry.describe(&mut found.event);
        self.listeners.enrich(found);
    }

    fn publish(&mut self, found: RunEvent) {
        self.refusals.count(&found.event);
        if let Some(cluster) = &mut self.containers.cluster
            && let Some(notice) = Notice::of_refusal(&found.event)
        {
            cluster.warn(notice);
        }
        self.listeners.publish(found);
    }
}
