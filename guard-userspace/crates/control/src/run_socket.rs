//! The socket on which an `exec` or an `attach` answers for its run.
//!
//! The listener is the run's keeper, or the watcher that `attach` leaves. The socket's name is
//! abstract, and made from that process's pid and start time. So it needs no directory and leaves
//! nothing behind. A client finds it through a process's ancestors, or through the mark that
//! `attach` has put on the process.

use std::{
    io,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
    time::Duration,
};

use anyhow::Result;
use guard_linux::{mark::AttachMark, thread::Thread, tree};
use nix::sys::socket::{getsockopt, sockopt};
use procfs::process::{Process, Stat};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::{
    client::Client,
    protocol::{Reply, Request},
    runs::{EngineName, RunStatus},
};

const TIMEOUT: Duration = Duration::from_secs(5);

fn name(keeper: &Stat) -> String {
    format!("readguard/run/{}/{}", keeper.pid, keeper.starttime)
}

pub fn listen() -> Result<UnixListener> {
    let address = SocketAddr::from_abstract_name(name(&Process::myself()?.stat()?))?;
    let listener = UnixListener::bind_addr(&address)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// A connection to a keeper that has sent its status, and waits for a request.
pub struct KeeperClient {
    pub status: RunStatus,
    pub client: Client,
    /// The keeper's user.
    pub uid: u32,
}

impl KeeperClient {
    /// `None` unless this process is a keeper.
    pub fn connect(process: &Stat) -> Option<Self> {
        let stream = connect_without_waiting(&name(process)).ok()?;
        // Anyone can take an abstract name.
        let keeper = getsockopt(&stream, sockopt::PeerCredentials).ok()?;
        if keeper.pid() != process.pid {
            return None;
        }
        let mut client = Client::with_timeout(stream, TIMEOUT).ok()?;
        match client.receive().ok()? {
            Reply::Run(status) => Some(Self {
                status,
                client,
                uid: keeper.uid(),
            }),
            _ => None,
        }
    }

    pub fn is_stand_alone(&self) -> bool {
        self.status.engine != EngineName::Guard
    }

    /// The keepers among the ancestors of a process, nearest first, and then the watchers that are
    /// attached to it.
    pub fn above(pid: i32) -> impl Iterator<Item = Self> {
        let ancestors: Vec<_> = tree::ancestors(pid).collect();
        // `su` and `sudo` may have cleared the mark on the process itself, so its ancestors' marks
        // count too.
        let mut marks: Vec<_> = ([pid].into_iter().chain(ancestors.iter().map(|it| it.pid)))
            .filter_map(AttachMark::of_process)
            .collect();
        marks.dedup();
        let watchers = marks.into_iter().filter_map(AttachMark::watcher);
        (ancestors.into_iter().chain(watchers)).filter_map(|keeper| Self::connect(&keeper))
    }

    /// The stand-alone runs that guard a process, nearest first.
    pub fn guarding(pid: i32) -> impl Iterator<Item = Self> {
        let process = Thread(pid.cast_unsigned());
        Self::above(pid).filter(move |exec| match exec.status.engine {
            EngineName::Guard => false,
            EngineName::Bpf => true,
            EngineName::Watch => {
                exec.uid == 0 || process.is_dumpable() && process.real_uid().ok() == Some(exec.uid)
            }
            EngineName::Seccomp => exec.uid == 0 || process.is_dumpable(),
        })
    }

    /// The nearest stand-alone run that guards the calling process.
    pub fn nearest() -> Option<Self> {
        Self::guarding(std::process::id().cast_signed()).next()
    }

    /// The keeper that hears of the calling process's process rules. Under the running guard, that
    /// is all that it hears of.
    pub fn own() -> Option<Self> {
        let above = || Self::above(std::process::id().cast_signed());
        Self::nearest().or_else(|| above().find(|it| !it.is_stand_alone()))
    }

    /// A keeper of an earlier release hangs up, so make this the last request.
    pub fn name_agent(&mut self, pid: u32) {
        let _ = self.client.ask(&Request::Agent(pid));
    }

    /// Whether a process seems to have a keeper whose socket is in another namespace.
    pub fn may_be_hidden_above(pid: i32) -> bool {
        tree::ancestors(pid).any(|ancestor| {
            let keeper = Thread(ancestor.pid.cast_unsigned());
            ancestor.comm == "readguard"
                && !(keeper.shares_namespace("net") && keeper.shares_namespace("pid"))
                && Self::connect(&ancestor).is_none()
        })
    }
}

/// A blocking connect would let whoever holds the name stall us with a full backlog.
fn connect_without_waiting(name: &str) -> io::Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    let address = SocketAddrUnix::new_abstract_name(name.as_bytes())?;
    net::connect(&socket, &address)?;
    let stream = UnixStream::from(socket);
    stream.set_nonblocking(false)?;
    Ok(stream)
}
