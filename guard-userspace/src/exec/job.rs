//! Keeps the front and the command in step, so that the caller sees one process.

use std::{
    os::fd::{AsFd, BorrowedFd},
    thread,
    time::Duration,
};

use guard_linux::signal;
use rustix::process::{self, Pid, WaitStatus};

use super::{
    command::Started,
    group::OwnGroup,
    link::{Closed, End, Link, Notice, Report},
};

/// A signal to a group reaches its members one by one. A `SIGCONT` that is still on
/// its way to the front must not pass for the end of the command's next stop.
const GROUP_SIGNAL_SPREAD: Duration = Duration::from_millis(20);

pub struct Job {
    front: Pid,
    /// `None` once the front has its answer, or is gone.
    link: Option<Link<Report, Notice>>,
    /// `None` once it has been reaped, and its pid may be another's.
    command: Option<Started>,
    stops: u64,
    is_stopped: bool,
    pub end: Option<End>,
}

impl Job {
    pub fn new(front: Pid, link: Link<Report, Notice>) -> Self {
        Self {
            front,
            link: Some(link),
            command: None,
            stops: 0,
            is_stopped: false,
            end: None,
        }
    }

    pub fn begin(&mut self, command: Started) {
        self.report(&Report::Started(command.pid.as_raw_pid()));
        self.command = Some(command);
    }

    /// Readable when the front has something to say, or has died.
    pub fn notices(&self) -> Option<BorrowedFd<'_>> {
        self.link.as_ref().map(AsFd::as_fd)
    }

    /// Takes note of what has happened to a child.
    pub fn observe(&mut self, child: Pid, status: WaitStatus) {
        if self
            .command
            .as_ref()
            .is_none_or(|command| command.pid != child)
        {
            return;
        }
        // Any news means that it has been continued, even if that is no longer the latest.
        if std::mem::take(&mut self.is_stopped) {
            self.report(&Report::Continued);
            self.signal_front(libc::SIGCONT);
            thread::sleep(GROUP_SIGNAL_SPREAD);
        }
        if let Some(signal) = status.stopping_signal() {
            (self.is_stopped, self.stops) = (true, self.stops + 1);
            if signal == libc::SIGSTOP {
                self.signal_front(signal);
            }
            self.report(&Report::Stopped {
                signal,
                serial: self.stops,
            });
            return;
        }
        let exited = status.exit_status().map(|status| End::Exit(status as u8));
        self.end = exited.or(status.terminating_signal().map(End::Signal));
        if self.end.is_some() {
            self.command = None;
        }
    }

    /// The front's next notice. Its death is a `SIGKILL` for the command.
    pub fn next_notice(&mut self) -> Option<Notice> {
        self.link.as_ref()?.receive().unwrap_or_else(|Closed| {
            self.link = None;
            Some(Notice::Signal(libc::SIGKILL))
        })
    }

    /// Does to the command what has been done to the front.
    pub fn mirror(&mut self, notice: &Notice) {
        let Some(command) = &mut self.command else {
            return;
        };
        match *notice {
            Notice::Signal(number) => signal::send(command.pid, number),
            // Sent to the whole group, it has been obeyed, and must not undo a later stop.
            Notice::Continued(serial) if !self.is_stopped || serial != self.stops => {}
            Notice::Continued(_) => match OwnGroup::of(command.pid) {
                Some(group) => group.signal(libc::SIGCONT),
                None => signal::send(command.pid, libc::SIGCONT),
            },
            Notice::Orphaned => command.orphan(),
        }
    }

    /// Lets the front end like this.
    pub fn finish(&mut self, end: End, keeper_stays: bool) {
        self.report(&Report::Ended { end, keeper_stays });
        self.link = None;
    }

    fn report(&self, report: &Report) {
        if let Some(link) = &self.link {
            link.send(report);
        }
    }

    fn signal_front(&self, number: i32) {
        // Once it is no longer our parent, its pid may be another's.
        if process::getppid() == Some(self.front) {
            signal::send(self.front, number);
        }
    }
}
