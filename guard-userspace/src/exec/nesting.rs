//! What a run owes to those around it: their policies, its events, and no line twice on one stderr.

use std::io;

use guard_control::{
    client::Client,
    protocol::{Reply, Request},
    run_socket::Exec,
    runs::EngineName,
};
use guard_events::model::Event;
use guard_linux::host;
use guard_policy::{document, model::Policy};

use super::stderr;
use crate::choose::Chosen;

#[derive(Default)]
pub struct OuterRuns {
    /// Nearest first, until the run has been announced.
    all: Vec<Exec>,
    /// The nearest, if its own engine will not see this run's events.
    listener: Option<Client>,
}

impl OuterRuns {
    pub fn find() -> Self {
        let all = Exec::above(std::process::id().cast_signed());
        Self {
            all: all.filter(|it| host::is_root_or_self(it.uid)).collect(),
            listener: None,
        }
    }

    /// A thread can have only one tracer. So a watcher leaves a nested run alone, and that takes on its policies.
    pub fn take_over(&mut self) -> Vec<Policy> {
        let Some(nearest) = self
            .all
            .first_mut()
            .filter(|it| it.status.engine == EngineName::Watch)
        else {
            return Vec::new();
        };
        let policies = match nearest.client.ask(&Request::TakeOver) {
            Ok(Reply::Policies(documents)) => document::from_json(&documents).ok(),
            _ => None,
        };
        // Hanging up gives the processes back.
        policies.unwrap_or_else(|| {
            self.all.remove(0);
            Vec::new()
        })
    }

    pub fn announce(&mut self, chosen: &Chosen, writes_to_stderr: bool) {
        let nest = Request::Nest {
            run: chosen.run,
            stderr: stderr::identity(io::stderr()).filter(|_| writes_to_stderr),
        };
        for (distance, mut outer) in self.all.drain(..).enumerate() {
            let is_blind = [chosen.name, outer.status.engine].contains(&EngineName::Watch);
            if outer.client.ask(&nest).is_ok() && distance == 0 && is_blind {
                self.listener = Some(outer.client);
            }
        }
    }

    pub fn tell(&mut self, event: &Event) {
        if let Some(listener) = &mut self.listener {
            listener.send(&Request::Tell(Box::new(event.clone())));
        }
    }
}
