//! Stands in for the command towards whoever started `exec`.

use std::os::fd::AsFd;

use anyhow::{Result, bail};
use guard_linux::{signal, tree, wait};
use nix::sys::{
    signal::{SIGCONT, SigSet},
    signalfd::{SfdFlags, SignalFd, siginfo},
};
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};

use super::{
    group::OwnGroup,
    link::{Closed, End, Link, Notice, Report},
};

struct Front<'a> {
    keeper: Pid,
    link: &'a Link<Notice, Report>,
    /// Once it has started.
    command: Option<Pid>,
}

pub fn attend(keeper: Pid, link: &Link<Notice, Report>) -> Result<u8> {
    let mut forwarded = SigSet::all();
    // It is left pending, as the sign of having been continued.
    forwarded.remove(SIGCONT);
    let signals = SignalFd::with_flags(&forwarded, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    guard_linux::process::adopt_orphans();
    let mut parent =
        process::getppid().and_then(|parent| process::pidfd_open(parent, PidfdFlags::empty()).ok());
    let mut front = Front {
        keeper,
        link,
        command: None,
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
            Err(Closed) if front.command.is_some() => return Ok(end_unkept_command()),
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
        let mut stop = None;
        while let Some(report) = self.link.receive()? {
            if stop.take().is_some() {
                // It is out of date, and this discards it.
                signal::send(process::getpid(), libc::SIGCONT);
            }
            match report {
                Report::Started(command) => {
                    self.command = Pid::from_raw(command);
                    guard_linux::process::release_inherited_descriptors();
                }
                Report::Stopped {
                    signal: libc::SIGTTIN | libc::SIGTTOU,
                    serial,
                } if self.pass_terminal_on() => {
                    self.link.send(&Notice::Continued(serial));
                }
                Report::Stopped { signal, serial } => {
                    stop = Some((signal, serial));
                    // Raised before the last look for news, a stop cannot miss its SIGCONT.
                    // SIGSTOP cannot be held like that, so the keeper has sent it already.
                    if signal != libc::SIGSTOP {
                        signal::raise(signal);
                    }
                }
                Report::Continued => {}
                Report::Ended { end, keeper_stays } => {
                    if !keeper_stays {
                        // It is about to end, and should leave no zombie.
                        let _ = process::waitpid(Some(self.keeper), WaitOptions::empty());
                    }
                    return Ok(Some(end));
                }
            }
        }
        if let Some((signal, serial)) = stop {
            signal::deliver(signal);
            // A stop discards any earlier SIGCONT, even in a process that cannot be stopped.
            if signal::is_pending(libc::SIGCONT) {
                self.pass_terminal_on();
                self.link.send(&Notice::Continued(serial));
            }
        }
        Ok(None)
    }

    fn pass_terminal_on(&self) -> bool {
        self.command
            .and_then(OwnGroup::in_place_of_ours)
            .is_some_and(|group| group.take_terminal())
    }

    fn pass_on(&self, signal: &siginfo) {
        match signal.ssi_signo as i32 {
            libc::SIGCHLD => {}
            // What the terminal sends has reached the command too, once it exists.
            // A hang-up, though, may go to the session's leader alone.
            libc::SIGINT
            | libc::SIGQUIT
            | libc::SIGWINCH
            | libc::SIGTSTP
            | libc::SIGTTIN
            | libc::SIGTTOU
                if let (Some(command), libc::SI_KERNEL) = (self.command, signal.ssi_code) =>
            {
                if let Some(group) = OwnGroup::in_place_of_ours(command) {
                    group.signal(signal.ssi_signo as i32);
                }
            }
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
