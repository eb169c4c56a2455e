//! The socket on which an `exec` or an `attach` answers for its run.
//!
//! Its name is abstract and made from the keeper's pid and start time, so it needs no
//! folder, leaves nothing behind, and is found by following a process's ancestors, or its mark.

use std::{
    io,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
    time::Duration,
};

use anyhow::Result;
use guard_linux::{mark::Mark, thread::Thread, tree};
use nix::sys::socket::{getsockopt, sockopt};
use procfs::process::{Process, Stat};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::{
    client::Client,
    protocol::Reply,
    runs::{EngineName, RunStatus},
};

const PATIENCE: Duration = Duration::from_secs(5);

fn name(keeper: &Stat) -> String {
    format!("readguard/run/{}/{}", keeper.pid, keeper.starttime)
}

pub fn listen() -> Result<UnixListener> {
    let address = SocketAddr::from_abstract_name(name(&Process::myself()?.stat()?))?;
    let listener = UnixListener::bind_addr(&address)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// A keeper that has said what it guards, and waits for a request.
pub struct Exec {
    pub status: RunStatus,
    pub client: Client,
    /// The keeper's.
    pub uid: u32,
}

impl Exec {
    /// `None` unless this process is a keeper.
    pub fn kept_by(process: &Stat) -> Option<Self> {
        let stream = connect(&name(process)).ok()?;
        // Anyone can take an abstract name.
        let keeper = getsockopt(&stream, sockopt::PeerCredentials).ok()?;
        if keeper.pid() != process.pid {
            return None;
        }
        let mut client = Client::patient_for(stream, PATIENCE).ok()?;
        match client.receive().ok()? {
            Reply::Run(status) => Some(Self {
                status,
                client,
                uid: keeper.uid(),
            }),
            _ => None,
        }
    }

    pub fn stands_alone(&self) -> bool {
        self.status.engine != EngineName::Guard
    }

    /// All that a process is beneath, or is attached to, nearest first.
    pub fn above(pid: i32) -> impl Iterator<Item = Self> {
        let ancestors: Vec<_> = tree::ancestors(pid).collect();
        // `su` and `sudo` may have wiped its own mark.
        let mut marks: Vec<_> = ([pid].into_iter().chain(ancestors.iter().map(|it| it.pid)))
            .filter_map(Mark::on)
            .collect();
        marks.dedup();
        let watchers = marks.into_iter().filter_map(Mark::watcher);
        (ancestors.into_iter().chain(watchers)).filter_map(|keeper| Self::kept_by(&keeper))
    }

    /// The stand-alone ones that guard a process, nearest first.
    pub fn around(pid: i32) -> impl Iterator<Item = Self> {
        let process = Thread(pid.cast_unsigned());
        Self::above(pid).filter(move |exec| match exec.status.engine {
            EngineName::Guard => false,
            EngineName::Bpf => true,
            EngineName::Watch => {
                exec.uid == 0 || process.is_dumpable() && process.user().ok() == Some(exec.uid)
            }
            EngineName::Seccomp => exec.uid == 0 || process.is_dumpable(),
        })
    }

    /// The nearest stand-alone one that guards the calling process.
    pub fn ours() -> Option<Self> {
        Self::around(std::process::id().cast_signed()).next()
    }

    /// Whether a process seems to be beneath one whose socket is in another namespace.
    pub fn may_be_hidden_around(pid: i32) -> bool {
        tree::ancestors(pid).any(|ancestor| {
            let keeper = Thread(ancestor.pid.cast_unsigned());
            ancestor.comm == "readguard"
                && !(keeper.shares_namespace("net") && keeper.shares_namespace("pid"))
                && Self::kept_by(&ancestor).is_none()
        })
    }
}

/// Whoever holds the name could otherwise keep us waiting at a full queue.
fn connect(name: &str) -> io::Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(
        &socket,
        &SocketAddrUnix::new_abstract_name(name.as_bytes())?,
    )?;
    let stream = UnixStream::from(socket);
    stream.set_nonblocking(false)?;
    Ok(stream)
}
