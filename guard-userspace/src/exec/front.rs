//! Stands in for the command towards whoever started `exec`.

use std::os::fd::AsFd;

use anyhow::{Result, bail};
use nix::sys::{
    signal::SigSet,
    signalfd::{SfdFlags, SignalFd, siginfo},
};
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};

use super::link::{Closed, End, Link, Notice, Report};
use crate::sys::{self, signal, tree, wait};

struct Front<'a> {
    keeper: Pid,
    link: &'a Link<Notice, Report>,
    started: bool,
    /// The serial of the command's last stop.
    stop: u64,
}

pub fn attend(keeper: Pid, link: &Link<Notice, Report>) -> Result<u8> {
    let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_NONBLOCK)?;
    process::set_child_subreaper(Some(process::getpid()))?;
    let mut parent =
        process::getppid().and_then(|parent| process::pidfd_open(parent, PidfdFlags::empty()).ok());
    let mut front = Front {
        keeper,
        link,
        started: false,
        stop: 0,
    };
    loop {
        let sources = [
            Some(link.as_fd()),
            Some(signals.as_fd()),
            parent.as_ref().map(AsFd::as_fd),
        ];
        if let [.., true] = wait::until_readable(sources, None) {
            parent = None;
            link.send(&Notice::Orphaned);
        }
        match front.follow_reports() {
            Ok(None) => {}
            Ok(Some(End::Exit(status))) => return Ok(status),
            Ok(Some(End::Signal(number))) => {
                signal::die_of(number);
                return Ok(128 + number as u8);
            }
            Err(Closed) if front.started => return Ok(end_unkept_command()),
            Err(Closed) => bail!("the process that was to hold the guard was killed"),
        }
        if let Some(signal) = signals.read_signal()? {
            front.pass_on(&signal);
        }
    }
}

impl Front<'_> {
    /// Does as the command has done, and returns its end if that has come.
    fn follow_reports(&mut self) -> Result<Option<End>, Closed> {
        let mut pending_stop = None;
        while let Some(report) = self.link.receive()? {
            if pending_stop.take().is_some() {
                // It is out of date, and this discards it.
                signal::send(process::getpid(), libc::SIGCONT);
            }
            match report {
                Report::Started => {
                    self.started = true;
                    sys::process::release_stdin_and_stdout();
                }
                Report::Stopped { signal, serial } => {
                    self.stop = serial;
                    // Raised before the last look for news, a stop cannot miss its SIGCONT.
                    // SIGSTOP cannot be held like that, so the keeper sends it.
                    pending_stop = (signal != libc::SIGSTOP).then_some(signal);
                    pending_stop.into_iter().for_each(signal::raise);
                }
                Report::Continued => {}
                Report::Ended { end, keeper_stays } => {
                    if !keeper_stays {
                        // When `exec` returns, its engine is gone.
                        let _ = process::waitpid(Some(self.keeper), WaitOptions::empty());
                    }
                    return Ok(Some(end));
                }
            }
        }
        pending_stop.into_iter().for_each(signal::deliver);
        Ok(None)
    }

    fn pass_on(&self, signal: &siginfo) {
        let is_ours = [self.keeper, process::getpid()]
            .iter()
            .any(|pid| pid.as_raw_pid() as u32 == signal.ssi_pid);
        match signal.ssi_signo as i32 {
            _ if is_ours => {}
            libc::SIGCHLD => {}
            libc::SIGCONT => self.link.send(&Notice::Continued(self.stop)),
            // What the terminal sends has reached the command too, once it exists.
            // A hang-up, though, may go to the session's leader alone.
            libc::SIGINT
            | libc::SIGQUIT
            | libc::SIGWINCH
            | libc::SIGTSTP
            | libc::SIGTTIN
            | libc::SIGTTOU
                if self.started && signal.ssi_code == libc::SI_KERNEL => {}
            number => self.link.send(&Notice::Signal(number)),
        }
    }
}

/// Without the keeper, the command would go on with no timeout, and perhaps no guard.
fn end_unkept_command() -> u8 {
    tracing::error!("the process that held the guard was killed, so the command is killed too");
    loop {
        tree::signal_descendants(Signal::KILL);
        if process::wait(WaitOptions::empty()).is_err() {
            return 128 + libc::SIGKILL as u8;
        }
    }
}
