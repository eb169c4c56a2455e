//! A nested run's dealings with the runs around it.
//!
//! It may have to enforce their policies and forward its events, and no event may appear twice on a
//! shared stderr.

use std::io;

use guard_control::{
    client::Client,
    protocol::{Reply, Request},
    run_socket::KeeperClient,
    runs::EngineName,
};
use guard_events::model::Event;
use guard_linux::host;
use guard_policy::{document, model::Policy};

use super::stderr;
use crate::choose::ChosenEngine;

#[derive(Default)]
pub struct OuterRuns {
    /// The outer runs, nearest first. Emptied by `announce`.
    all: Vec<KeeperClient>,
    /// The nearest outer run, if its own engine will not see some of this run's events.
    forward_to: Option<Client>,
    /// It sees the refusals of files, and misses only what process rules do.
    sees_files: bool,
}

impl OuterRuns {
    pub fn find() -> Self {
        let all = KeeperClient::above(std::process::id().cast_signed());
        Self {
            all: all.filter(|it| host::is_root_or_self(it.uid)).collect(),
            ..Self::default()
        }
    }

    /// Returns the outer run's policies that this run must enforce. A thread can have only one
    /// tracer, so an outer watcher leaves a nested run's processes to that run.
    pub fn take_over(&mut self) -> Vec<Policy> {
        let nearest = self.all.first_mut();
        let Some(nearest) = nearest.filter(|it| it.status.engine == EngineName::Watch) else {
            return Vec::new();
        };
        let policies = match nearest.client.ask(&Request::TakeOver) {
            Ok(Reply::Policies(documents)) => document::from_json(&documents).ok(),
            _ => None,
        };
        // On a failure, hanging up makes the outer watcher take the processes back.
        policies.unwrap_or_else(|| {
            self.all.remove(0);
            Vec::new()
        })
    }

    pub fn announce(&mut self, chosen: &ChosenEngine, writes_to_stderr: bool) {
        let nest = Request::Nest {
            run: chosen.run,
            stderr: stderr::identity(io::stderr()).filter(|_| writes_to_stderr),
        };
        for (distance, mut outer) in self.all.drain(..).enumerate() {
            let engines = [chosen.name, outer.status.engine];
            // One supervisor serves both, and gives each run the events of those inside it.
            let is_shared = engines == [EngineName::Seccomp; 2];
            if outer.client.ask(&nest).is_ok() && distance == 0 && !is_shared {
                self.sees_files = !engines.contains(&EngineName::Watch);
                self.forward_to = Some(outer.client);
            }
        }
    }

    pub fn forward(&mut self, event: &Event) {
        if let Some(outer) = &mut self.forward_to
            && (!self.sees_files || event.condition.is_some())
        {
            outer.send(&Request::NestedEvent(Box::new(event.clone())));
        }
    }
}
