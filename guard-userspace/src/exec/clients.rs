//! The connections to a run's socket. Nothing here blocks, since the same thread drives the run's
//! engine.

use std::{
    collections::BTreeMap,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
};

use anyhow::Result;
use guard_control::{
    protocol::{Reply, Request},
    run_socket,
};
use nix::sys::socket::{getsockopt, sockopt};
use rustix::{
    buffer::spare_capacity,
    event::{
        Timespec,
        epoll::{self, CreateFlags, EventData, EventFlags},
    },
    io::Errno,
    net::{self, RecvFlags, SendFlags},
};

const MAX_CLIENTS: usize = 1024;
/// Room for an event with the longest path and message.
const MAX_LINE_BYTES: usize = 256 << 10;
/// More than a socket buffer holds, so that one call reads all that was waiting.
const MAX_CHUNKS_PER_CALL: usize = 128;
/// A client that leaves this much unread has stalled.
const MAX_UNSENT_BYTES: usize = 1 << 20;
/// The listener's key in epoll. Clients are numbered from 1.
const LISTENER: u64 = 0;

pub struct RunClients {
    listener: UnixListener,
    epoll: OwnedFd,
    /// In the order in which they connected.
    pub all: BTreeMap<u64, RunClient>,
    last_key: u64,
}

pub struct RunClient {
    stream: UnixStream,
    unread: Vec<u8>,
    unsent: Vec<u8>,
    /// Whether epoll reports when there is room to send.
    polls_for_room: bool,
    pub pid: i32,
    pub uid: u32,
    pub role: ClientRole,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ClientRole {
    Plain,
    /// Follows events. Holds the run's count of events at the last send.
    Follower(usize),
    /// The keeper of a nested run.
    Nested,
    /// The keeper of a nested run that also enforces this run's policies on its own processes.
    Delegate,
}

impl RunClients {
    pub fn listen() -> Result<Self> {
        let listener = run_socket::listen()?;
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let key = EventData::new_u64(LISTENER);
        epoll::add(&epoll, &listener, key, EventFlags::IN)?;
        Ok(Self {
            listener,
            epoll,
            all: BTreeMap::new(),
            last_key: LISTENER,
        })
    }

    /// Accepts a client, which is disconnected again unless it is [kept](Self::keep).
    pub fn accept(&self) -> Option<RunClient> {
        let (stream, _) = self.listener.accept().ok()?;
        let peer = getsockopt(&stream, sockopt::PeerCredentials).ok()?;
        Some(RunClient {
            stream,
            unread: Vec::new(),
            unsent: Vec::new(),
            polls_for_room: false,
            pid: peer.pid(),
            uid: peer.uid(),
            role: ClientRole::Plain,
        })
    }

    pub fn keep(&mut self, client: RunClient) {
        self.last_key += 1;
        let key = EventData::new_u64(self.last_key);
        if self.all.len() < MAX_CLIENTS
            && epoll::add(&self.epoll, &client.stream, key, EventFlags::IN).is_ok()
        {
            self.all.insert(self.last_key, client);
        }
    }

    /// The keys of the clients that need to be served, oldest first.
    pub fn ready(&self) -> Vec<u64> {
        let mut events = Vec::with_capacity(self.all.len() + 1);
        let no_wait = Timespec::default();
        let _ = epoll::wait(&self.epoll, spare_capacity(&mut events), Some(&no_wait));
        let keys = events.iter().map(|it| it.data.u64());
        let mut keys: Vec<_> = keys.filter(|&key| key != LISTENER).collect();
        keys.sort_unstable();
        keys
    }

    /// Makes each client with unsent bytes show up as [`ready`](Self::ready) once its socket has
    /// room.
    pub fn poll_for_room(&mut self) {
        for (&key, client) in &mut self.all {
            if client.polls_for_room == client.unsent.is_empty() {
                client.polls_for_room = !client.polls_for_room;
                let mut flags = EventFlags::IN;
                flags.set(EventFlags::OUT, client.polls_for_room);
                let _ = epoll::modify(&self.epoll, &client.stream, EventData::new_u64(key), flags);
            }
        }
    }

    pub fn hang_up(&mut self, key: u64) -> Option<RunClient> {
        let client = self.all.remove(&key)?;
        // Closing is not enough to leave epoll, since a forked child may briefly hold a copy of the
        // socket.
        let _ = epoll::delete(&self.epoll, &client.stream);
        Some(client)
    }
}

impl RunClient {
    /// Reads the requests that have arrived. Also returns false if the client has hung up or sent
    /// nonsense.
    pub fn requests(&mut self) -> (Vec<Request>, bool) {
        let (mut requests, mut chunk) = (Vec::new(), [0; 4096]);
        for _ in 0..MAX_CHUNKS_PER_CALL {
            match net::recv(&self.stream, &mut chunk, RecvFlags::DONTWAIT) {
                Ok((len @ 1.., _)) => self.unread.extend(&chunk[..len]),
                Err(Errno::AGAIN) => break,
                _ => return (requests, false),
            }
            while let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                match serde_json::from_slice(self.unread.drain(..=end).as_slice()) {
                    Ok(request) => requests.push(request),
                    Err(_) => return (requests, false),
                }
            }
        }
        (requests, self.unread.len() < MAX_LINE_BYTES)
    }

    /// Queues these replies, and sends as much as there is room for. Returns `None` if the client
    /// is to be disconnected.
    pub fn send(&mut self, replies: impl IntoIterator<Item = Reply>) -> Option<()> {
        let backlog = self.unsent.len();
        for reply in replies {
            self.unsent
                .extend((guard_text::json(&reply) + "\n").bytes());
        }
        if backlog >= MAX_UNSENT_BYTES && self.unsent.len() > backlog {
            return None;
        }
        if !self.unsent.is_empty() {
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            match net::send(&self.stream, &self.unsent, flags) {
                Ok(sent) => _ = self.unsent.drain(..sent),
                Err(errno) => return (errno == Errno::AGAIN).then_some(()),
            }
        }
        Some(())
    }
}

/// Readable when a client has connected, sent something or hung up.
impl AsFd for RunClients {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
