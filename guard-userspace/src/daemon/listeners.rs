//! Hands each event to the outputs, and to the clients that may see it.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use super::connection::Peer;
use crate::{
    control::{protocol::Reply, ticket::TicketNumber},
    event::{RunEvent, Sink, model::Event, outlet::Outlet},
};

const RECENT_EVENTS: usize = 256;
/// Events leave this much of a client's queue free for answers.
const KEPT_FOR_ANSWERS: usize = 8;

pub struct Listeners {
    outlets: Vec<Outlet>,
    recent: VecDeque<Arc<Event>>,
    /// By connection.
    clients: HashMap<u64, Client>,
    /// Findings that an output had no room for.
    pub dropped: u64,
}

struct Client {
    peer: Peer,
    /// With a run, the client is told of nothing else.
    run: Option<Run>,
    missed: u64,
}

pub struct Run {
    pub id: u64,
    pub task: Option<String>,
    /// Until it is settled.
    pub ticket: Option<TicketNumber>,
}

impl Listeners {
    pub fn new(outlets: Vec<Outlet>) -> Self {
        Self {
            outlets,
            recent: VecDeque::new(),
            clients: HashMap::new(),
            dropped: 0,
        }
    }

    pub fn recent(&self, uid: u32) -> impl Iterator<Item = &Arc<Event>> {
        self.recent.iter().filter(move |event| may_see(uid, event))
    }

    pub fn join(&mut self, peer: Peer, run: Option<Run>) {
        self.clients.insert(
            peer.id,
            Client {
                peer,
                run,
                missed: 0,
            },
        );
    }

    pub fn followers(&self, uid: u32) -> usize {
        self.clients
            .values()
            .filter(|client| client.peer.uid == uid && client.run.is_none())
            .count()
    }

    pub fn has(&self, connection: u64) -> bool {
        self.clients.contains_key(&connection)
    }

    pub fn run(&mut self, connection: u64) -> Option<&mut Run> {
        self.clients.get_mut(&connection)?.run.as_mut()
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

    pub fn close(self) {
        self.outlets.into_iter().for_each(Outlet::close);
    }
}

impl Sink for Listeners {
    fn enrich(&mut self, found: &mut RunEvent) {
        let mut runs = self
            .clients
            .values()
            .filter_map(|client| client.run.as_ref());
        if let Some(task) = runs
            .find(|run| run.id == found.run)
            .and_then(|run| run.task.as_ref())
        {
            found.event.task = Some(task.clone());
        }
    }

    fn publish(&mut self, RunEvent { event, run }: RunEvent) {
        let event = Arc::new(event);
        for client in self.clients.values_mut() {
            if may_see(client.peer.uid, &event)
                && client.run.as_ref().is_none_or(|own| own.id == run)
            {
                client.tell(&event);
            }
        }

        self.dropped += self
            .outlets
            .iter()
            .map(|outlet| outlet.send(&event))
            .max()
            .unwrap_or(0);
        if self.recent.len() == RECENT_EVENTS {
            self.recent.pop_front();
        }
        self.recent.push_back(event);
    }
}

impl Client {
    fn tell(&mut self, event: &Arc<Event>) {
        if self.peer.replies.capacity() <= KEPT_FOR_ANSWERS {
            self.missed += event.count.unwrap_or(0);
            return;
        }
        self.catch_up();
        let _ = self.peer.replies.try_send(Reply::Event(Arc::clone(event)));
    }

    fn catch_up(&mut self) {
        if self.missed != 0
            && self
                .peer
                .replies
                .try_send(Reply::Event(Arc::new(Event::lost(self.missed))))
                .is_ok()
        {
            self.missed = 0;
        }
    }
}

fn may_see(uid: u32, event: &Event) -> bool {
    uid == 0 || event.uid == Some(uid)
}
