//! A test's end of a probe.

use std::{
    ffi::OsStr,
    os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd},
    process::{Command, Stdio},
    time::Duration,
};

use rustix::net::{
    AddressFamily, Shutdown, SocketFlags, SocketType, shutdown, socketpair,
    sockopt::{Timeout, set_socket_timeout},
};

use super::{Descendant, FLAG, Outcome, Plan, Request, channel};
use crate::support::{Finished, Launch, NOBODY, Process, STEP_TIMEOUT, host};

pub struct Probe {
    /// What the test launched: the probe itself, or the `readguard exec` above it.
    launched: Option<Process>,
    /// The process that answers, as its own pid namespace knows it.
    pub pid: u32,
    /// The `--task` that it runs under, if any.
    pub task: String,
    socket: OwnedFd,
}

impl Probe {
    pub fn unguarded() -> Self {
        Self::from_binary(host::probe())
    }

    pub fn as_user(id: u32) -> Self {
        let probe = Self::unguarded();
        probe.must(Request::SetUser(id));
        probe
    }

    /// One that is not root, whoever runs the tests.
    pub fn as_ordinary_user() -> Self {
        match host::is_root() {
            true => Self::as_user(NOBODY),
            false => Self::unguarded(),
        }
    }

    pub fn from_binary(binary: impl AsRef<OsStr>) -> Self {
        Self::launch(Command::new(binary).arg(FLAG), None)
    }

    /// Runs a probe as the command of `wrapper`.
    #[track_caller]
    pub fn under(mut wrapper: Command) -> Self {
        Self::launch(wrapper.arg(host::probe()).arg(FLAG), None)
    }

    #[track_caller]
    pub fn launch(command: &mut Command, stdout: Option<Stdio>) -> Self {
        let mut probe = Self::launch_without_waiting(command, stdout);
        probe.await_start();
        probe
    }

    pub fn launch_without_waiting(command: &mut Command, stdout: Option<Stdio>) -> Self {
        let (mut probe, far_end) = Self::unconnected();
        probe.launched = Some(command.start_with(far_end.into(), stdout));
        // Drops the command's copy of the far end, so that a death reads as an end of file.
        command.stdin(Stdio::null());
        probe
    }

    /// Starts a second probe, as a child of this one.
    #[track_caller]
    pub fn child(&self) -> Self {
        let (mut child, far_end) = Self::unconnected();
        assert_eq!(
            self.exchange(&Request::StartChild, &[far_end.as_fd()])
                .errno,
            None
        );
        child.await_start();
        child
    }

    fn unconnected() -> (Self, OwnedFd) {
        let (socket, far_end) = socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )
        .unwrap();
        let probe = Self {
            launched: None,
            pid: 0,
            task: String::new(),
            socket,
        };
        probe.set_timeout(STEP_TIMEOUT);
        (probe, far_end)
    }

    pub fn process(&mut self) -> &mut Process {
        self.launched.as_mut().unwrap()
    }

    fn stderr(&self) -> String {
        self.launched
            .as_ref()
            .map(Process::stderr)
            .unwrap_or_default()
    }

    pub fn set_timeout(&self, timeout: Duration) {
        set_socket_timeout(&self.socket, Timeout::Recv, Some(timeout)).unwrap();
    }

    /// Whether the probe came up.
    pub fn has_started(&mut self) -> bool {
        let first_message = channel::receive::<Outcome>(&self.socket);
        first_message
            .map(|(outcome, _)| self.pid = outcome.amount as u32)
            .is_ok()
    }

    #[track_caller]
    pub fn await_start(&mut self) {
        assert!(
            self.has_started(),
            "the probe did not start: {}",
            self.stderr()
        );
    }

    #[track_caller]
    fn exchange(&self, request: &Request, files: &[BorrowedFd]) -> Outcome {
        match channel::send(&self.socket, request, files)
            .and_then(|()| channel::receive(&self.socket))
        {
            Ok((outcome, _)) => outcome,
            Err(error) => panic!("no answer to {request:?}: {error}\n{}", self.stderr()),
        }
    }

    #[track_caller]
    pub fn ask(&self, request: Request) -> Outcome {
        self.exchange(&request, &[])
    }

    /// Asks for something that must succeed.
    #[track_caller]
    pub fn must(&self, request: Request) -> u64 {
        let outcome = self.exchange(&request, &[]);
        assert!(outcome.errno.is_none(), "{request:?}: {outcome:?}");
        outcome.amount
    }

    #[track_caller]
    pub fn try_open(&self, path: &str) -> Outcome {
        self.ask(Request::Open(path.into(), libc::O_RDONLY))
    }

    #[track_caller]
    pub fn open(&self, path: &str) -> RawFd {
        self.must(Request::Open(path.into(), libc::O_RDONLY)) as RawFd
    }

    /// Passes the probe a descriptor over its socket.
    #[track_caller]
    pub fn adopt(&self, file: impl AsFd) -> RawFd {
        self.exchange(&Request::Adopt, &[file.as_fd()]).amount as RawFd
    }

    #[track_caller]
    pub fn read(&self, fd: RawFd, plan: Plan) -> Outcome {
        self.ask(Request::Read(fd, plan))
    }

    #[track_caller]
    pub fn read_file(&self, path: &str, plan: Plan) -> Outcome {
        self.ask(Request::ReadFile(path.into(), plan))
    }

    #[track_caller]
    pub fn sample(&self, path: &str) -> Outcome {
        self.read_file(path, Plan::SAMPLE)
    }

    #[track_caller]
    pub fn stream(&self, path: &str) -> Outcome {
        self.read_file(path, Plan::STREAM)
    }

    #[track_caller]
    pub fn assert_denied(&self, path: &str) {
        (self.read_file(path, Plan::SAMPLE.until_refused())).assert_is(Outcome::DENIED);
    }

    #[track_caller]
    pub fn assert_capped(&self, path: &str, limit: u64) {
        (self.read_file(path, Plan::STREAM.until_refused())).assert_is(Outcome::capped(limit));
    }

    #[track_caller]
    pub fn assert_stopped(&self, fd: RawFd, plan: Plan, expected: Outcome) {
        self.read(fd, plan.until_refused()).assert_is(expected);
    }

    #[track_caller]
    pub fn mount(&self, kind: &str, on: &str) {
        self.must(Request::Mount {
            kind: kind.into(),
            on: on.into(),
        });
    }

    #[track_caller]
    pub fn continue_in(&mut self, descendant: Descendant) {
        self.pid = self.must(Request::ContinueIn(descendant)) as u32;
    }

    /// Replaces the probe with `command`, which keeps its descriptors and surroundings.
    pub fn exec(&self, command: &Command) {
        channel::send(&self.socket, &Request::Exec(command.words()), &[]).unwrap();
    }

    /// Replaces the probe with `wrapper`, running a new probe.
    #[track_caller]
    pub fn continue_under(&mut self, mut wrapper: Command) {
        self.exec(wrapper.arg(host::probe()).arg(FLAG));
        self.await_start();
    }

    #[track_caller]
    pub fn finish_as(mut self, command: &Command) -> Finished {
        self.exec(command);
        self.process().wait()
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.disconnect();
        self.process().wait()
    }

    fn disconnect(&self) {
        shutdown(&self.socket, Shutdown::Both).ok();
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.disconnect();
    }
}
