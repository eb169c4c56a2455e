//! Hands each event to the outputs, the metrics, and the clients that may see it.

mod leakers;
mod recent;
#[cfg(test)]
mod tests;
mod unreported;

use std::{collections::HashMap, sync::Arc, time::Instant};

use guard_common::abi::quota::QuotaCounters;
use guard_containers::kubernetes::PodWarning;
use guard_control::{protocol::Reply, status::Leaker, ticket::TicketNumber};
use guard_error::Failure;
use guard_events::{
    RunEvent, Sink,
    model::{Event, EventAction},
    writer::EventWriter,
};

use self::{leakers::Leakers, recent::Recent, unreported::UnreportedRefusals};
use super::{socket::ClientHandle, sources::Sources};
use crate::metrics::Refusals;

/// Events leave this much of a client's queue free for replies to its requests.
const RESERVED_FOR_REPLIES: usize = 8;

#[derive(Default)]
pub struct Fanout {
    pub refusals: Refusals,
    pub unreported: UnreportedRefusals,
    outlets: Vec<EventWriter>,
    recent: Recent,
    leakers: Leakers,
    /// By connection.
    subscribers: HashMap<u64, Subscriber>,
}

struct Subscriber {
    client: ClientHandle,
    /// The run that this client has opened or rejoined.
    run: Option<OpenRun>,
    /// If set, the client gets only the events of this run.
    only_run: Option<u64>,
    /// How many refusals were dropped because its queue was full.
    missed: u64,
    /// The latest process rules, while its queue has had no room for them.
    unsent_rules: Option<Vec<String>>,
}

/// A run whose `exec` is connected.
pub struct OpenRun {
    pub id: u64,
    pub task: Option<String>,
    /// The user who has asked to rejoin the run. Anyone can ask, so the task is trusted only for
    /// that user's processes.
    pub rejoined_by: Option<u32>,
    /// Kept until the client confirms that it has presented the ticket.
    pub ticket: Option<TicketNumber>,
    /// Its tag, if it applies process rules.
    pub tag: Option<String>,
}

impl Fanout {
    pub fn new(outlets: Vec<EventWriter>) -> Self {
        Self {
            outlets,
            ..Self::default()
        }
    }

    /// A sink that also adds the names of pods and containers, and creates Kubernetes Events.
    pub fn with<'a>(&'a mut self, sources: &'a mut Sources) -> impl Sink + 'a {
        let fanout = self;
        WithSources { fanout, sources }
    }

    pub fn recent(&self, uid: u32, run: Option<u64>) -> impl Iterator<Item = &Arc<Event>> {
        self.recent.of(run).filter(move |event| may_see(uid, event))
    }

    pub fn leakers(&self, quotas: &impl QuotaCounters, uid: u32) -> Vec<Leaker> {
        self.leakers.list(quotas, |event| may_see(uid, event))
    }

    /// The number of refusals that the worst output has failed to write.
    pub fn unwritten(&self) -> u64 {
        self.outlets
            .iter()
            .map(EventWriter::lost)
            .max()
            .unwrap_or(0)
    }

    pub fn problems(&self) -> impl Iterator<Item = Failure> {
        self.outlets.iter().filter_map(EventWriter::problem)
    }

    pub fn subscribe(&mut self, client: ClientHandle, only_run: Option<u64>, run: Option<OpenRun>) {
        let subscriber = Subscriber {
            client,
            run,
            only_run,
            missed: 0,
            unsent_rules: None,
        };
        self.subscribers.insert(subscriber.client.id, subscriber);
    }

    pub fn followers(&self, uid: u32) -> usize {
        (self.subscribers.values())
            .filter(|it| it.client.uid == uid && it.run.is_none())
            .count()
    }

    pub fn has(&self, connection: u64) -> bool {
        self.subscribers.contains_key(&connection)
    }

    pub fn run(&mut self, connection: u64) -> Option<&mut OpenRun> {
        self.subscribers.get_mut(&connection)?.run.as_mut()
    }

    /// The task of a run, as it is shown for a process of the user `uid`.
    ///
    /// One client speaks for a run, even if it names no task: the `exec` that opened it, or else
    /// the first to rejoin. So a guarded process cannot set the task by rejoining.
    pub fn task_of(&self, id: u64, uid: Option<u32>) -> Option<String> {
        let is_trusted =
            |run: &OpenRun| run.rejoined_by.is_none_or(|it| it == 0 || Some(it) == uid);
        let (_, run) = (self.subscribers.iter())
            .filter_map(|(&connection, it)| Some((connection, it.run.as_ref()?)))
            .filter(|(_, run)| run.id == id && is_trusted(run))
            .min_by_key(|&(connection, run)| (run.rejoined_by, connection))?;
        run.task.clone()
    }

    /// Sends each run, or just the one on this connection, the process rules for its tag.
    pub fn send_process_rules(&mut self, only: Option<u64>, of_tag: impl Fn(&str) -> Vec<String>) {
        let mut by_tag = HashMap::new();
        for (&connection, subscriber) in &mut self.subscribers {
            if only.is_none_or(|it| it == connection)
                && let Some(tag) = subscriber.run.as_ref().and_then(|it| it.tag.clone())
            {
                let documents = by_tag.entry(tag).or_insert_with_key(|tag| of_tag(tag));
                subscriber.unsent_rules = Some(documents.clone());
                subscriber.send_rules();
            }
        }
    }

    /// Tells a client what it missed while its queue was full.
    pub fn report_missed(&mut self, connection: u64) {
        if let Some(subscriber) = self.subscribers.get_mut(&connection) {
            subscriber.report_missed();
        }
    }

    pub fn leave(&mut self, connection: u64) -> Option<OpenRun> {
        self.subscribers.remove(&connection)?.run
    }

    /// Publishes a pause or a resume to all but the clients that follow one run.
    pub fn announce(&mut self, event: Event) {
        let event = Arc::new(event);
        for subscriber in self.subscribers.values_mut() {
            if subscriber.only_run.is_none() {
                subscriber.send(&event);
            }
        }
        self.outlets.iter().for_each(|outlet| outlet.send(&event));
        self.recent.push(&RunEvent::default(), event);
    }

    pub fn close(mut self) {
        self.subscribers
            .values_mut()
            .for_each(Subscriber::report_missed);
        self.outlets.into_iter().for_each(EventWriter::close);
    }
}

impl Sink for Fanout {
    /// Sets the task from the innermost run that has one.
    fn enrich(&mut self, run_event: &mut RunEvent) {
        let task = (run_event.runs()).find_map(|run| self.task_of(run, run_event.event.uid));
        run_event.event.task = task.or(run_event.event.task.take());
    }

    fn publish(&mut self, mut run_event: RunEvent) {
        let event = Arc::new(std::mem::take(&mut run_event.event));
        self.refusals.count(&event);
        if run_event.quiet {
            return;
        }
        for subscriber in self.subscribers.values_mut() {
            // A `lost` event names no process, and each user must learn that their log is
            // incomplete.
            let is_allowed =
                event.action == EventAction::Lost || may_see(subscriber.client.uid, &event);
            let is_wanted = (subscriber.only_run).is_none_or(|run| run_event.concerns(run));
            if is_allowed && is_wanted {
                subscriber.send(&event);
            }
        }
        self.outlets.iter().for_each(|outlet| outlet.send(&event));
        self.leakers.record(run_event.run, &event);
        self.unreported
            .add(run_event.runs(), &event, Instant::now());
        self.recent.push(&run_event, event);
    }
}

struct WithSources<'a> {
    fanout: &'a mut Fanout,
    sources: &'a mut Sources,
}

impl Sink for WithSources<'_> {
    fn enrich(&mut self, run_event: &mut RunEvent) {
        self.sources.registry.describe(&mut run_event.event);
        self.fanout.enrich(run_event);
    }

    fn publish(&mut self, run_event: RunEvent) {
        if let Some(cluster) = &mut self.sources.cluster
            && !run_event.quiet
            && let Some(pod) = self.sources.registry.pod_of(&run_event.event)
            && let Some(notice) = PodWarning::of_refusal(pod, &run_event.event)
        {
            cluster.warn(notice);
        }
        self.fanout.publish(run_event);
    }
}

impl Subscriber {
    fn send(&mut self, event: &Arc<Event>) {
        if self.client.replies.capacity() <= RESERVED_FOR_REPLIES {
            self.missed += event.count.unwrap_or(0);
            return;
        }
        self.report_missed();
        let reply = Reply::Event(Arc::clone(event));
        let _ = self.client.replies.try_send(reply);
    }

    fn send_rules(&mut self) {
        if self.unsent_rules.is_some()
            && let Ok(room) = self.client.replies.try_reserve()
        {
            room.send(Reply::Policies(
                self.unsent_rules.take().unwrap_or_default(),
            ));
        }
    }

    fn report_missed(&mut self) {
        self.send_rules();
        let loss = || Reply::Event(Arc::new(Event::lost(self.missed)));
        if self.missed != 0 && self.client.replies.try_send(loss()).is_ok() {
            self.missed = 0;
        }
    }
}

fn may_see(uid: u32, event: &Event) -> bool {
    uid == 0 || event.uid == Some(uid) || event.action.is_pause_or_resume()
}
