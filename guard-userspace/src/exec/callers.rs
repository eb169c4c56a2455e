//! The connections to a run's socket. None is ever waited for, since the same thread watches the run.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    time::Duration,
};

use anyhow::Result;
use nix::sys::socket::{getsockopt, sockopt};
use rustix::{
    event::{Timespec, epoll},
    io::Errno,
    net::{self, RecvFlags, SendFlags},
};

use crate::{
    control::{
        protocol::{Reply, Request},
        run_socket,
    },
    text,
};

const MAX_CALLERS: usize = 1024;
/// Room for an event with the longest path and message.
const MAX_LINE_BYTES: usize = 256 << 10;
/// For a reply that is larger than the socket's buffer.
const PATIENCE: Duration = Duration::from_secs(1);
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
        stream.set_write_timeout(Some(PATIENCE)).ok()?;
        Some(Caller {
            stream,
            unread: Vec::new(),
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
        while self.unread.len() < MAX_LINE_BYTES {
            match net::recv(&self.stream, &mut chunk, RecvFlags::DONTWAIT) {
                Ok((len @ 1.., _)) => self.unread.extend(&chunk[..len]),
                outcome => return (requests, outcome == Err(Errno::AGAIN)),
            }
            while let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                match serde_json::from_slice(self.unread.drain(..=end).as_slice()) {
                    Ok(request) => requests.push(request),
                    Err(_) => return (requests, false),
                }
            }
        }
        (requests, false)
    }

    /// In one call, so that the timeout bounds the whole.
    pub fn send(&self, replies: impl IntoIterator<Item = Reply>) -> io::Result<()> {
        let lines = lines(replies);
        let sent = match self.role {
            Role::Follower(_) => net::send(
                &self.stream,
                lines.as_bytes(),
                SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
            )?,
            _ => (&self.stream).write(lines.as_bytes())?,
        };
        (sent == lines.len())
            .then_some(())
            .ok_or(io::ErrorKind::WriteZero.into())
    }
}

fn lines(replies: impl IntoIterator<Item = Reply>) -> String {
    replies
        .into_iter()
        .map(|it| text::json(&it) + "\n")
        .collect()
}

/// Readable when somebody has connected, spoken or hung up.
impl AsFd for Callers {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
