//! The blocking client of the guard's control socket and of a run's socket.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use guard_error::Failure;
use guard_linux::{host, tree, wait};
use nix::sys::socket::{getsockopt, sockopt};

use crate::{
    protocol::{Reply, Request, VERSION},
    state_dir,
};

/// How long a hung guard is waited for.
const TIMEOUT: Duration = Duration::from_secs(30);
/// How long `Hello` may go unanswered before the guard is checked for being stopped.
const STOP_CHECK_DELAY: Duration = Duration::from_millis(200);
/// How much longer before the user is told of the wait.
const WARNING_DELAY: Duration = Duration::from_secs(5);

/// A guard that is stopping hangs up on `Hello` just as one of version 1 does, but is soon gone.
const HELLO_ATTEMPTS: usize = 3;
const MAX_REPLY_BYTES: u64 = 16 << 20;

pub struct Client(BufReader<UnixStream>);

impl Client {
    /// Connects and says hello. `None` when no guard runs on this state directory.
    pub fn try_connect(state_dir: &Path) -> Result<Option<Self>> {
        for _ in 0..HELLO_ATTEMPTS {
            let Some(mut client) = Self::open(state_dir)? else {
                return Ok(None);
            };
            client.send(&Request::Hello { version: VERSION });
            client.wait_for_hello()?;
            if client.receive_unless_closed()?.is_some() {
                return Ok(Some(client));
            }
        }
        bail!(Failure::new(
            "guard.protocol",
            "the running guard is of an older release, and speaks only version 1 of the control protocol",
            "restart the guard from this `readguard`",
        ))
    }

    /// Connects, sends `Hello` and a request, and waits for neither reply.
    pub fn connect_and_send(state_dir: &Path, request: &Request) -> Option<Self> {
        let mut client = Self::open(state_dir).ok()??;
        client.send(&Request::Hello { version: VERSION });
        client.send(request);
        Some(client)
    }

    /// Fails if the guard is stopped by a signal, and warns if it is slow to answer.
    fn wait_for_hello(&self) -> Result<()> {
        let answers_within =
            |time| wait::until_readable([Some(self.as_fd())], Some(Instant::now() + time))[0];
        if answers_within(STOP_CHECK_DELAY) {
            return Ok(());
        }
        let pid = getsockopt(self.0.get_ref(), sockopt::PeerCredentials)?.pid();
        if tree::live_stat(pid).is_some_and(|it| it.state == 'T') {
            bail!(Failure::new(
                "guard.disconnected",
                format_args!("the guard does not answer: its process, {pid}, is stopped"),
                format_args!("let it go on with `sudo kill -CONT {pid}`"),
            ));
        }
        if !answers_within(WARNING_DELAY) {
            tracing::warn!("the guard has yet to answer; it may be starting");
        }
        Ok(())
    }

    fn open(state_dir: &Path) -> Result<Option<Self>> {
        use io::ErrorKind::{ConnectionRefused, NotADirectory, NotFound};

        let dir = state_dir.display();
        let stream = match state_dir::connect(state_dir) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | ConnectionRefused) => {
                return Ok(None);
            }
            stream => stream.with_context(|| {
                format!("cannot look for a guard in {dir}, as happens inside a sandbox")
            })?,
        };
        // Through nix, since rustix rejects the pid 0 of a guard outside our pid namespace.
        let server = getsockopt(&stream, sockopt::PeerCredentials)?.uid();
        if !host::is_root_or_self(server) && !is_unmapped(server) {
            bail!(Failure::new(
                "guard.untrusted",
                format_args!("the socket in {dir} belongs to user {server}, not to root"),
                "give `--state-dir` the directory of the real guard",
            ));
        }
        Ok(Some(Self::from_stream(stream)?))
    }

    pub fn from_stream(stream: UnixStream) -> io::Result<Self> {
        Self::with_timeout(stream, TIMEOUT)
    }

    pub(crate) fn with_timeout(stream: UnixStream, timeout: Duration) -> io::Result<Self> {
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        Ok(Self(BufReader::new(stream)))
    }

    /// Sends a request, and returns the first reply.
    pub fn ask(&mut self, request: &Request) -> Result<Reply> {
        self.send(request);
        self.receive()
    }

    /// Ignores errors. A guard that has hung up may have sent its reason first, which
    /// [`receive`](Self::receive) then returns.
    pub fn send(&mut self, request: &Request) {
        let line = guard_text::json(request) + "\n";
        let _ = self.0.get_mut().write_all(line.as_bytes());
    }

    /// The next reply. `Reply::Failed` becomes an error.
    pub fn receive(&mut self) -> Result<Reply> {
        let reply = self.receive_unless_closed()?;
        Ok(reply.ok_or_else(|| disconnected("the guard has stopped"))?)
    }

    fn receive_unless_closed(&mut self) -> Result<Option<Reply>> {
        let mut line = String::new();
        match (&mut self.0).take(MAX_REPLY_BYTES).read_line(&mut line) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(disconnected("the guard does not answer").into())
            }
            Ok(0) | Err(_) => Ok(None),
            Ok(_) => match serde_json::from_str(&line).context("cannot understand the guard")? {
                Reply::Failed(failure) => Err(failure.into()),
                reply => Ok(Some(reply)),
            },
        }
    }

    /// Whether a reply has been read from the socket but not yet received.
    pub fn has_buffered(&self) -> bool {
        !self.0.buffer().is_empty()
    }

    pub fn clear_timeout(&self) -> io::Result<()> {
        self.0.get_ref().set_read_timeout(None)
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}

fn disconnected(cause: &str) -> Failure {
    Failure::new(
        "guard.disconnected",
        cause,
        "see its log, and `readguard status`",
    )
}

/// Whether `uid` may stand for a user that our user namespace does not map. The host's root then
/// shows as the overflow user.
fn is_unmapped(uid: u32) -> bool {
    let maps_everyone = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    uid == 65534 && !std::fs::read_to_string("/proc/self/uid_map").is_ok_and(maps_everyone)
}

#[cfg(test)]
mod tests {
    use std::{os::unix::net::UnixListener, thread};

    use super::*;

    /// Connects to a mock guard. It gives one of `replies` to each `Hello`, hangs up, and stops
    /// listening before the last.
    fn connect_to_mock(replies: Vec<&'static str>) -> Result<Option<Client>> {
        let dir = tempfile::tempdir().unwrap();
        let mut listener = UnixListener::bind(dir.path().join("control.sock")).ok();
        thread::spawn(move || {
            for (number, reply) in (1..).zip(&replies) {
                let (mut stream, _) = listener.as_ref().unwrap().accept().unwrap();
                let mut hello = String::new();
                BufReader::new(&stream).read_line(&mut hello).unwrap();
                listener.take_if(|_| number == replies.len());
                stream.write_all(reply.as_bytes()).unwrap();
            }
        });
        Client::try_connect(dir.path())
    }

    #[test]
    fn a_guard_of_version_1_is_a_protocol_error() {
        let error = connect_to_mock(vec![""; HELLO_ATTEMPTS]).err().unwrap();
        let failure = Failure::from_error(&error);
        assert_eq!(failure.code, "guard.protocol");
        assert!(failure.cure.contains("restart the guard"));
    }

    #[test]
    fn a_guard_that_stops_or_restarts_is_not_taken_for_an_old_one() {
        assert!(connect_to_mock(vec![""]).unwrap().is_none());
        let restarted = connect_to_mock(vec!["", "{\"hello\":{\"version\":2}}\n"]);
        assert!(restarted.unwrap().is_some());
    }
}
