//! The connections to a run's socket. None is ever waited for, since the same thread watches the run.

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
    event::{Timespec, epoll},
    io::Errno,
    net::{self, RecvFlags, SendFlags},
};

const MAX_CALLERS: usize = 1024;
/// Room for an event with the longest path and message.
const MAX_LINE_BYTES: usize = 256 << 10;
/// More than a socket holds, so that one turn takes in all that was waiting.
const CHUNKS_IN_A_TURN: usize = 128;
/// One who leaves this much unread has stalled.
const MAX_UNSENT_BYTES: usize = 1 << 20;
const LISTENER: u64 = 0;

pub struct Callers {
    listener: UnixListener,
    epoll: OwnedFd,
    /// By the order in which they came.
    pub all: BTreeMap<u64, Caller>,
    latest: u64,
}

pub struct Caller {
    stream: UnixStream,
    unread: Vec<u8>,
    unsent: Vec<u8>,
    /// Whether epoll tells when there is room for those.
    awaits_room: bool,
    pub pid: i32,
    pub uid: u32,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Asker,
    /// With the number of events that it has had, or has no claim to.
    Follower(usize),
    /// The keeper of a nested run.
    Nested,
    /// One that also enforces this run's policies on its own processes.
    Deputy,
}

impl Callers {
    pub fn listen() -> Result<Self> {
        let (listener, epoll) = (
            run_socket::listen()?,
            epoll::create(epoll::CreateFlags::CLOEXEC)?,
        );
        epoll::add(
            &epoll,
            &listener,
            epoll::EventData::new_u64(LISTENER),
            epoll::EventFlags::IN,
        )?;
        Ok(Self {
            listener,
            epoll,
            all: BTreeMap::new(),
            latest: LISTENER,
        })
    }

    /// Somebody who has just connected. They are hung up on unless they are [kept](Self::keep).
    pub fn accept(&self) -> Option<Caller> {
        let (stream, _) = self.listener.accept().ok()?;
        let peer = getsockopt(&stream, sockopt::PeerCredentials).ok()?;
        Some(Caller {
            stream,
            unread: Vec::new(),
            unsent: Vec::new(),
            awaits_room: false,
            pid: peer.pid(),
            uid: peer.uid(),
            role: Role::Asker,
        })
    }

    pub fn keep(&mut self, caller: Caller) {
        self.latest += 1;
        let key = epoll::EventData::new_u64(self.latest);
        if self.all.len() < MAX_CALLERS
            && epoll::add(&self.epoll, &caller.stream, key, epoll::EventFlags::IN).is_ok()
        {
            self.all.insert(self.latest, caller);
        }
    }

    /// Those who have spoken or hung up, the earliest first.
    pub fn ready(&self) -> Vec<u64> {
        let mut events = Vec::with_capacity(self.all.len() + 1);
        let _ = epoll::wait(
            &self.epoll,
            rustix::buffer::spare_capacity(&mut events),
            Some(&Timespec::default()),
        );
        let mut keys: Vec<_> = events
            .iter()
            .map(|it| it.data.u64())
            .filter(|&it| it != LISTENER)
            .collect();
        keys.sort_unstable();
        keys
    }

    /// Has those who are owed the rest of a reply show up as [`ready`](Self::ready) once there is room for it.
    pub fn await_room(&mut self) {
        for (&key, caller) in &mut self.all {
            if caller.awaits_room == caller.unsent.is_empty() {
                caller.awaits_room = !caller.awaits_room;
                let mut flags = epoll::EventFlags::IN;
                flags.set(epoll::EventFlags::OUT, caller.awaits_room);
                let _ = epoll::modify(
                    &self.epoll,
                    &caller.stream,
                    epoll::EventData::new_u64(key),
                    flags,
                );
            }
        }
    }

    pub fn hang_up(&mut self, key: u64) -> Option<Caller> {
        let caller = self.all.remove(&key)?;
        // A child of ours may have a copy of the socket for a moment.
        let _ = epoll::delete(&self.epoll, &caller.stream);
        Some(caller)
    }
}

impl Caller {
    /// What it has asked since the last time, and whether it is still there and making sense.
    pub fn requests(&mut self) -> (Vec<Request>, bool) {
        let (mut requests, mut chunk) = (Vec::new(), [0; 4096]);
        for _ in 0..CHUNKS_IN_A_TURN {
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

    /// Sends as much as there is room for, of these and of what is owed. `None` to hang up.
    pub fn send(&mut self, replies: impl IntoIterator<Item = Reply>) -> Option<()> {
        let owed = self.unsent.len();
        for reply in replies {
            self.unsent
                .extend((guard_text::json(&reply) + "\n").bytes());
        }
        if owed >= MAX_UNSENT_BYTES && self.unsent.len() > owed {
            return None;
        }
        if !self.unsent.is_empty() {
            match net::send(
                &self.stream,
                &self.unsent,
                SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
            ) {
                Ok(sent) => _ = self.unsent.drain(..sent),
                Err(errno) => return (errno == Errno::AGAIN).then_some(()),
            }
        }
        Some(())
    }
}

/// Readable when somebody has connected, spoken or hung up.
impl AsFd for Callers {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
