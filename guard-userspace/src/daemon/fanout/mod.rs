//! Hands each event to the outputs, the metrics, and the clients that may see it.

mod leakers;
mod recent;
#[cfg(test)]
mod tests;
mod untold;

use std::{collections::HashMap, sync::Arc, time::Instant};

use guard_common::abi::share::Ledger;
use guard_containers::kubernetes::Notice;
use guard_control::{protocol::Reply, status::Leaker, ticket::TicketNumber};
use guard_error::Failure;
use guard_events::{
    RunEvent, Sink,
    model::{Action, Event},
    outlet::Outlet,
};

use self::{leakers::Leakers, recent::Recent, untold::Untold};
use super::{socket::Peer, sources::Sources};
use crate::metrics::Refusals;

/// Events leave this much of a client's queue free for answers.
const KEPT_FOR_ANSWERS: usize = 8;

#[derive(Default)]
pub struct Fanout {
    pub refusals: Refusals,
    pub untold: Untold,
    outlets: Vec<Outlet>,
    recent: Recent,
    leakers: Leakers,
    /// By connection.
    clients: HashMap<u64, Subscriber>,
}

struct Subscriber {
    peer: Peer,
    /// The run that it has opened.
    run: Option<Run>,
    /// The one run that it is told of.
    only: Option<u64>,
    missed: u64,
}

pub struct Run {
    pub id: u64,
    pub task: Option<String>,
    /// Who has asked to rejoin it. Anyone can, so the task is believed only of that user's processes.
    pub claimant: Option<u32>,
    /// Until it is settled.
    pub ticket: Option<TicketNumber>,
}

impl Run {
    fn task_for(&self, uid: Option<u32>) -> Option<&String> {
        let is_believed = self.claimant.is_none_or(|it| it == 0 || Some(it) == uid);
        self.task.as_ref().filter(|_| is_believed)
    }
}

impl Fanout {
    pub fn new(outlets: Vec<Outlet>) -> Self {
        Self {
            outlets,
            ..Self::default()
        }
    }

    /// The sink that also names pods and containers, and tells the cluster.
    pub fn with<'a>(&'a mut self, sources: &'a mut Sources) -> impl Sink + 'a {
        WithSources(self, sources)
    }

    pub fn recent(&self, uid: u32, run: Option<u64>) -> impl Iterator<Item = &Arc<Event>> {
        self.recent.of(run).filter(move |event| may_see(uid, event))
    }

    pub fn leakers(&self, ledger: &impl Ledger, uid: u32) -> Vec<Leaker> {
        self.leakers.list(ledger, |event| may_see(uid, event))
    }

    /// The most findings that one output has missed.
    pub fn unwritten(&self) -> u64 {
        self.outlets.iter().map(Outlet::lost).max().unwrap_or(0)
    }

    pub fn problems(&self) -> impl Iterator<Item = Failure> {
        self.outlets.iter().filter_map(Outlet::problem)
    }

    pub fn join(&mut self, peer: Peer, run: Run) {
        self.subscribe(peer, Some(run.id), Some(run));
    }

    pub fn follow(&mut self, peer: Peer, only: Option<u64>) {
        self.subscribe(peer, only, None);
    }

    fn subscribe(&mut self, peer: Peer, only: Option<u64>, run: Option<Run>) {
        let subscriber = Subscriber {
            peer,
            run,
            only,
            missed: 0,
        };
        self.clients.insert(subscriber.peer.id, subscriber);
    }

    pub fn followers(&self, uid: u32) -> usize {
        (self.clients.values())
            .filter(|client| client.peer.uid == uid && client.run.is_none())
            .count()
    }

    pub fn has(&self, connection: u64) -> bool {
        self.clients.contains_key(&connection)
    }

    pub fn run(&mut self, connection: u64) -> Option<&mut Run> {
        self.clients.get_mut(&connection)?.run.as_mut()
    }

    /// For a process of the user `uid`.
    pub fn task_of(&self, id: u64, uid: u32) -> Option<String> {
        let runs = self.clients.values().filter_map(|it| it.run.as_ref());
        (runs.filter(|run| run.id == id)).find_map(|run| run.task_for(Some(uid)).cloned())
    }

    /// Tells a client how much it missed while its queue was full.
    pub fn catch_up(&mut self, connection: u64) {
        if let Some(client) = self.clients.get_mut(&connection) {
            client.catch_up();
        }
    }

    pub fn leave(&mut self, connection: u64) -> Option<Run> {
        self.clients.remove(&connection)?.run
    }

    /// Tells everyone but the runs of a pause or a resume.
    pub fn announce(&mut self, event: Event) {
        let event = Arc::new(event);
        let followers = self.clients.values_mut().filter(|it| it.only.is_none());
        followers.for_each(|client| client.tell(&event));
        self.outlets.iter().for_each(|outlet| outlet.send(&event));
        self.recent.push(&RunEvent::default(), event);
    }

    pub fn close(mut self) {
        self.clients.values_mut().for_each(Subscriber::catch_up);
        self.outlets.into_iter().for_each(Outlet::close);
    }
}

impl Sink for Fanout {
    /// The innermost run that has a task gives it.
    fn enrich(&mut self, found: &mut RunEvent) {
        let runs = self
            .clients
            .values()
            .filter_map(|client| client.run.as_ref());
        let depth = |id| found.runs().position(|run| run == id);
        let tasks = runs.filter_map(|run| Some((depth(run.id)?, run.task_for(found.event.uid)?)));
        if let Some((_, task)) = tasks.min() {
            found.event.task = Some(task.clone());
        }
    }

    fn publish(&mut self, mut found: RunEvent) {
        let event = Arc::new(std::mem::take(&mut found.event));
        self.refusals.count(&event);
        if found.quiet {
            return;
        }
        for client in self.clients.values_mut() {
            // A loss names nobody, and whoever it may concern must know that their log is short.
            let is_allowed = event.action == Action::Lost || may_see(client.peer.uid, &event);
            if is_allowed && client.only.is_none_or(|run| found.concerns(run)) {
                client.tell(&event);
            }
        }
        self.outlets.iter().for_each(|outlet| outlet.send(&event));
        self.leakers.note(found.run, &event);
        self.untold.add(found.runs(), &event, Instant::now());
        self.recent.push(&found, event);
    }
}

struct WithSources<'a>(&'a mut Fanout, &'a mut Sources);

impl Sink for WithSources<'_> {
    fn enrich(&mut self, found: &mut RunEvent) {
        self.1.registry.describe(&mut found.event);
        self.0.enrich(found);
    }

    fn publish(&mut self, found: RunEvent) {
        if let Some(cluster) = &mut self.1.cluster
            && !found.quiet
            && let Some(pod) = self.1.registry.pod_behind(&found.event)
            && let Some(notice) = Notice::of_refusal(pod, &found.event)
        {
            cluster.warn(notice);
        }
        self.0.publish(found);
    }
}

impl Subscriber {
    fn tell(&mut self, event: &Arc<Event>) {
        if self.peer.replies.capacity() <= KEPT_FOR_ANSWERS {
            self.missed += event.count.unwrap_or(0);
            return;
        }
        self.catch_up();
        let _ = self.peer.replies.try_send(Reply::Event(Arc::clone(event)));
    }

    fn catch_up(&mut self) {
        let loss = || Reply::Event(Arc::new(Event::lost(self.missed)));
        if self.missed != 0 && self.peer.replies.try_send(loss()).is_ok() {
            self.missed = 0;
        }
    }
}

fn may_see(uid: u32, event: &Event) -> bool {
    uid == 0 || event.uid == Some(uid) || event.action.is_switch()
}
