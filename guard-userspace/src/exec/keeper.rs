//! The keeper: starts the command, and holds its engine until its last descendant has ended.

use std::{
    os::fd::AsFd,
    time::{Duration, Instant},
};

use anyhow::Result;
use guard_linux::{pid_namespace, process, signal, tree, user::SudoUser};
use nix::sys::{signal::SIGCHLD, signalfd::SignalFd};
use rustix::{
    io::Errno,
    process::{Signal, WaitOptions, chdir},
};

use super::{
    channel::Termination, command, group, guarded_run::GuardedRun, job_control::JobControl,
    options::ExecOptions, server::RunServer, signal_fd,
};
use crate::logging;

// The exit statuses of timeout(1).
const TIMED_OUT: u8 = 124;
pub const GUARD_FAILED: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// How often `SIGKILL` is sent again, since a process tree may fork while it is being killed.
const KILL_INTERVAL: Duration = Duration::from_millis(20);

struct Keeper<'run> {
    job: &'run mut JobControl,
    run: GuardedRun,
    children: SignalFd,
    /// For `--timeout`: when the descendants get their next signal, and which.
    next_signal: Option<(Instant, Signal)>,
    timed_out: bool,
    kill_after: Duration,
    /// The command has ended and the proxy has been told to exit, but descendants remain.
    is_detached: bool,
    adopts_orphans: bool,
}

pub fn run(options: &ExecOptions, mut job: JobControl, signals: signal::InheritedSignals) {
    let end = Keeper::start(options, &mut job, signals)
        .map(Keeper::run_to_end)
        .unwrap_or_else(|error| {
            Termination::Exit(match logging::report(&error).code.as_str() {
                command::NOT_FOUND => NOT_FOUND,
                command::CANNOT_RUN => CANNOT_RUN,
                _ => GUARD_FAILED,
            })
        });
    job.finish(end, false);
}

impl<'run> Keeper<'run> {
    fn start(
        options: &ExecOptions,
        job: &'run mut JobControl,
        signals: signal::InheritedSignals,
    ) -> Result<Self> {
        let children = signal_fd::open(SIGCHLD)?;
        let adopts_orphans = process::become_subreaper();
        let user = SudoUser::from_env()?;
        let (scope, mut output) = options.run.open(user.as_ref())?;
        let server = RunServer::listen(user.as_ref().map(SudoUser::id), None);
        let (command, mut chosen, outer) = command::spawn(options, scope, user, signals)?;
        chosen.engine.on_command_start(command.pid);
        output.outer = outer;
        group::leave_callers_group();
        process::release_inherited_descriptors();
        process::raise_file_limit();
        job.begin(command);

        let deadline = (options.timeout).and_then(|timeout| Instant::now().checked_add(timeout));
        Ok(Self {
            job,
            run: GuardedRun::new(chosen, output, server),
            children,
            next_signal: deadline.map(|at| (at, Signal::TERM)),
            timed_out: false,
            kill_after: options.kill_after,
            is_detached: false,
            adopts_orphans,
        })
    }

    fn run_to_end(mut self) -> Termination {
        let mut is_woken = true;
        // If the keeper is no subreaper, no `SIGCHLD` reports the end of the last orphan. So once
        // detached, it checks on every pass.
        while !is_woken && (self.adopts_orphans || !self.is_detached) || self.handle_changes() {
            let sources = [self.job.channel_fd(), Some(self.children.as_fd())];
            is_woken = self.run.poll(sources, self.next_signal.map(|(at, _)| at)) != [false; 2];
            self.check_timeout();
        }
        self.run.flush();
        self.run.output.close();
        let end = match self.job.end {
            _ if self.timed_out => Termination::Exit(TIMED_OUT),
            end => end.unwrap_or(Termination::Exit(GUARD_FAILED)),
        };
        // The caller need not wait for a slow unload. But in a container it must, since the first
        // process there may never reap the orphaned keeper.
        if self.run.chosen.engine.is_slow_to_unload() && pid_namespace::is_initial() {
            // The caller may go on at once, to unmount its directory or read its pipes to the end.
            drop(self.run.server);
            let _ = chdir("/");
            let _ = rustix::stdio::dup2_stderr(std::io::stdout());
            self.job.finish(end, true);
        }
        end
    }

    /// Handles a message from the proxy, and any change in the children. Returns whether any
    /// process of the run is left.
    fn handle_changes(&mut self) -> bool {
        // The message is read before the children are reaped, so that it is weighed against all
        // that the command has done since it was sent.
        let message = self.job.next_message();
        if !self.reap() && !self.has_unadopted_orphans() {
            return false;
        }
        if let Some(message) = message {
            self.job.mirror(&message);
        }
        self.detach_if_only_descendants_remain();
        true
    }

    fn has_unadopted_orphans(&self) -> bool {
        let engine = &self.run.chosen.engine;
        !self.adopts_orphans && engine.processes().is_some_and(|all| !all.is_empty())
    }

    /// Collects the children's changes of state. Returns whether any child is left.
    fn reap(&mut self) -> bool {
        while let Ok(Some(_)) = self.children.read_signal() {}
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        loop {
            match self.run.chosen.engine.reap(options) {
                Ok(Some((child, status))) => self.job.observe(child, status),
                Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    fn detach_if_only_descendants_remain(&mut self) {
        let may_detach = !self.timed_out && !self.is_detached;
        if let Some(end) = self.job.end.filter(|_| may_detach) {
            self.is_detached = true;
            self.run.flush();
            self.run.output.release_stderr();
            self.job.finish(end, true);
        }
    }

    fn check_timeout(&mut self) {
        let now = Instant::now();
        let Some((_, signal)) = self.next_signal.filter(|&(at, _)| at <= now) else {
            return;
        };
        self.timed_out = true;
        let delay = match signal {
            Signal::TERM => self.kill_after,
            _ => KILL_INTERVAL,
        };
        self.next_signal = now.checked_add(delay).map(|at| (at, Signal::KILL));
        tree::signal_descendants(signal);
    }
}
