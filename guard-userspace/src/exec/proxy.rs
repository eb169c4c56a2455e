//! The proxy: the process that the caller of `exec` sees, and that behaves as the command does.

use std::os::fd::AsFd;

use anyhow::{Result, bail};
use guard_linux::{signal, tree, wait};
use nix::sys::{
    signal::{SIGCONT, SigSet},
    signalfd::siginfo,
};
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};

use super::{
    channel::{KeeperChannel, PeerClosed, Termination, ToKeeper, ToProxy},
    group::CommandGroup,
    signal_fd,
};

struct Proxy<'a> {
    keeper: Pid,
    channel: &'a KeeperChannel<ToKeeper, ToProxy>,
    /// `None` until the command has started.
    command: Option<Pid>,
}

pub fn run(keeper: Pid, channel: &KeeperChannel<ToKeeper, ToProxy>) -> Result<u8> {
    let mut forwarded = SigSet::all();
    // `SIGCONT` is left pending, as the sign that this process has been continued.
    forwarded.remove(SIGCONT);
    let signals = signal_fd::open(forwarded)?;
    guard_linux::process::become_subreaper();
    let mut parent =
        process::getppid().and_then(|parent| process::pidfd_open(parent, PidfdFlags::empty()).ok());
    let mut proxy = Proxy {
        keeper,
        channel,
        command: None,
    };
    loop {
        let sources = [
            Some(channel.as_fd()),
            Some(signals.as_fd()),
            parent.as_ref().map(AsFd::as_fd),
        ];
        if let [.., true] = wait::until_readable(sources, None) {
            parent = None;
            channel.send(&ToKeeper::Orphaned);
        }
        match proxy.mirror_command() {
            Ok(None) => {}
            Ok(Some(Termination::Exit(status))) => return Ok(status),
            Ok(Some(Termination::Signal(number))) => {
                signal::die_of(number);
                return Ok(128 + number as u8);
            }
            Err(PeerClosed) if proxy.command.is_some() => return Ok(kill_command()),
            Err(PeerClosed) => bail!("the process that was to hold the guard was killed"),
        }
        if let Some(signal) = signals.read_signal()? {
            proxy.forward(&signal);
        }
    }
}

impl Proxy<'_> {
    /// Stops and continues as the command has done. Returns how the command ended, once it has.
    fn mirror_command(&mut self) -> Result<Option<Termination>, PeerClosed> {
        let mut stop = None;
        while let Some(message) = self.channel.receive()? {
            if stop.take().is_some() {
                // A newer message makes the pending stop obsolete, and `SIGCONT` discards it.
                signal::send(process::getpid(), libc::SIGCONT);
            }
            match message {
                ToProxy::Started(command) => {
                    self.command = Pid::from_raw(command);
                    guard_linux::process::release_inherited_descriptors();
                }
                ToProxy::Stopped {
                    signal: libc::SIGTTIN | libc::SIGTTOU,
                    serial,
                } if self.give_terminal_to_command() => {
                    self.channel.send(&ToKeeper::Continued(serial));
                }
                ToProxy::Stopped { signal, serial } => {
                    stop = Some((signal, serial));
                    // The stop is made pending before the channel is read again, so a `SIGCONT`
                    // that follows cannot be missed. `SIGSTOP` cannot be left pending, so the
                    // keeper has sent that itself.
                    if signal != libc::SIGSTOP {
                        signal::raise(signal);
                    }
                }
                ToProxy::Continued => {}
                ToProxy::Ended { end, keeper_stays } => {
                    if !keeper_stays {
                        // The keeper is about to exit, and must not be left as a zombie.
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
                self.give_terminal_to_command();
                self.channel.send(&ToKeeper::Continued(serial));
            }
        }
        Ok(None)
    }

    fn give_terminal_to_command(&self) -> bool {
        self.command
            .and_then(CommandGroup::replacing_ours)
            .is_some_and(|group| group.take_terminal())
    }

    fn forward(&self, signal: &siginfo) {
        match signal.ssi_signo as i32 {
            libc::SIGCHLD => {}
            // A signal from the terminal has reached the command too, unless that has its own
            // group. `SIGHUP` is not listed, since it may go to the session's leader alone.
            libc::SIGINT
            | libc::SIGQUIT
            | libc::SIGWINCH
            | libc::SIGTSTP
            | libc::SIGTTIN
            | libc::SIGTTOU
                if let (Some(command), libc::SI_KERNEL) = (self.command, signal.ssi_code) =>
            {
                if let Some(group) = CommandGroup::replacing_ours(command) {
                    group.signal(signal.ssi_signo as i32);
                }
            }
            number => self.channel.send(&ToKeeper::Signal(number)),
        }
    }
}

/// Without the keeper, the command would go on with no timeout, and perhaps no guard.
fn kill_command() -> u8 {
    tracing::error!("the process that held the guard was killed, so the command is killed too");
    loop {
        tree::signal_descendants(Signal::KILL);
        if process::wait(WaitOptions::empty()).is_err() {
            return 128 + libc::SIGKILL as u8;
        }
    }
}
