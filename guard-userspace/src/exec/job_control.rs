//! Job control, on the keeper's side: keeps the proxy and the command in step, so that the caller
//! sees one process.

use std::{
    os::fd::{AsFd, BorrowedFd},
    thread,
    time::Duration,
};

use guard_linux::signal;
use rustix::process::{self, Pid, WaitStatus};

use super::{
    channel::{KeeperChannel, PeerClosed, Termination, ToKeeper, ToProxy},
    command::StartedCommand,
    group::CommandGroup,
};

/// A signal to a group reaches its members one by one. This wait keeps a `SIGCONT` that has not yet
/// reached the proxy from being taken for the end of the command's next stop.
const GROUP_SIGNAL_DELAY: Duration = Duration::from_millis(20);

pub struct JobControl {
    proxy: Pid,
    /// `None` once the proxy has been told to exit, or is gone.
    channel: Option<KeeperChannel<ToProxy, ToKeeper>>,
    /// `None` once the command has been reaped, since its pid may then be reused.
    command: Option<StartedCommand>,
    stops: u64,
    is_stopped: bool,
    pub end: Option<Termination>,
}

impl JobControl {
    pub fn new(proxy: Pid, channel: KeeperChannel<ToProxy, ToKeeper>) -> Self {
        Self {
            proxy,
            channel: Some(channel),
            command: None,
            stops: 0,
            is_stopped: false,
            end: None,
        }
    }

    pub fn begin(&mut self, command: StartedCommand) {
        self.send(&ToProxy::Started(command.pid.as_raw_pid()));
        self.command = Some(command);
    }

    /// Readable when the proxy has sent a message, or has died.
    pub fn channel_fd(&self) -> Option<BorrowedFd<'_>> {
        self.channel.as_ref().map(AsFd::as_fd)
    }

    /// Handles a child's change of state.
    pub fn observe(&mut self, child: Pid, status: WaitStatus) {
        if self.command.as_ref().is_none_or(|it| it.pid != child) {
            return;
        }
        // Any change in a stopped command means that it was continued, even if `wait` now reports
        // something later.
        if std::mem::take(&mut self.is_stopped) {
            self.send(&ToProxy::Continued);
            self.signal_proxy(libc::SIGCONT);
            thread::sleep(GROUP_SIGNAL_DELAY);
        }
        if let Some(signal) = status.stopping_signal() {
            (self.is_stopped, self.stops) = (true, self.stops + 1);
            if signal == libc::SIGSTOP {
                self.signal_proxy(signal);
            }
            self.send(&ToProxy::Stopped {
                signal,
                serial: self.stops,
            });
            return;
        }
        let exited = status
            .exit_status()
            .map(|status| Termination::Exit(status as u8));
        self.end = exited.or(status.terminating_signal().map(Termination::Signal));
        if self.end.is_some() {
            self.command = None;
        }
    }

    /// The proxy's next message. Its death counts as a `SIGKILL` for the command.
    pub fn next_message(&mut self) -> Option<ToKeeper> {
        let message = self.channel.as_ref()?.receive();
        message.unwrap_or_else(|PeerClosed| {
            self.channel = None;
            Some(ToKeeper::Signal(libc::SIGKILL))
        })
    }

    /// Does to the command what has been done to the proxy.
    pub fn mirror(&mut self, message: &ToKeeper) {
        let Some(command) = &mut self.command else {
            return;
        };
        match *message {
            ToKeeper::Signal(number) => signal::send(command.pid, number),
            // The `SIGCONT` went to the whole group, so the command has had it already. Repeating
            // it could undo a later stop.
            ToKeeper::Continued(serial) if !self.is_stopped || serial != self.stops => {}
            ToKeeper::Continued(_) => match CommandGroup::of(command.pid) {
                Some(group) => group.signal(libc::SIGCONT),
                None => signal::send(command.pid, libc::SIGCONT),
            },
            ToKeeper::Orphaned => command.orphan(),
        }
    }

    /// Tells the proxy to end in this way.
    pub fn finish(&mut self, end: Termination, keeper_stays: bool) {
        self.send(&ToProxy::Ended { end, keeper_stays });
        self.channel = None;
    }

    fn send(&self, message: &ToProxy) {
        if let Some(channel) = &self.channel {
            channel.send(message);
        }
    }

    fn signal_proxy(&self, number: i32) {
        // Once the proxy is no longer our parent, its pid may have been reused.
        if process::getppid() == Some(self.proxy) {
            signal::send(self.proxy, number);
        }
    }
}
