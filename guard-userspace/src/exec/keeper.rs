//! Starts the command, and holds its engine until its last descendant has ended.

use std::{
    os::fd::AsFd,
    time::{Duration, Instant},
};

use anyhow::Result;
use guard_linux::{signal, tree, user::User};
use nix::sys::{
    signal::SIGCHLD,
    signalfd::{SfdFlags, SignalFd},
};
use rustix::{
    io::Errno,
    process::{self, Signal, WaitOptions},
};

use super::{Plan, command, group, inquiries::Inquiries, job::Job, link::End, post::Post, status};
use crate::logging;

/// A tree that forks while it is killed is swept again this often.
const SWEEP: Duration = Duration::from_millis(20);

struct Keeper<'run> {
    job: &'run mut Job,
    post: Post,
    children: SignalFd,
    /// When the tree gets its next signal, and which.
    alarm: Option<(Instant, Signal)>,
    timed_out: bool,
    kill_after: Duration,
    is_detached: bool,
    adopts_orphans: bool,
}

pub fn keep(plan: &Plan, mut job: Job, signals: signal::Inherited) {
    let end = Keeper::start(plan, &mut job, signals)
        .map(Keeper::run)
        .unwrap_or_else(|error| {
            End::Exit(match logging::report(&error).code.as_str() {
                command::NOT_FOUND => status::NOT_FOUND,
                command::CANNOT_RUN => status::CANNOT_RUN,
                _ => status::GUARD_FAILED,
            })
        });
    job.finish(end, false);
}

impl<'run> Keeper<'run> {
    fn start(plan: &Plan, job: &'run mut Job, signals: signal::Inherited) -> Result<Self> {
        let children = SignalFd::with_flags(
            &SIGCHLD.into(),
            SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
        )?;
        let adopts_orphans = guard_linux::process::adopt_orphans();
        let user = User::behind_sudo()?;
        let (scope, mut output) = plan.terms.open(user.as_ref())?;
        let inquiries = Inquiries::listen(user.as_ref().map(User::id), None);
        let (command, mut chosen, outer) = command::spawn(plan, scope, user, signals)?;
        chosen.engine.begin(command.pid);
        output.outer = outer;
        group::leave_the_callers();
        guard_linux::process::release_inherited_descriptors();
        guard_linux::process::raise_file_limit();
        job.begin(command);

        let deadline = plan
            .timeout
            .and_then(|timeout| Instant::now().checked_add(timeout));
        Ok(Self {
            job,
            post: Post {
                chosen,
                output,
                inquiries,
            },
            children,
            alarm: deadline.map(|at| (at, Signal::TERM)),
            timed_out: false,
            kill_after: plan.kill_after,
            is_detached: false,
            adopts_orphans,
        })
    }

    fn run(mut self) -> End {
        let mut has_news = true;
        // Without adopted orphans, no signal tells of the end of the last one.
        while !has_news && (self.adopts_orphans || !self.is_detached) || self.follow_job() {
            let sources = [self.job.notices(), Some(self.children.as_fd())];
            has_news = self.post.turn(sources, self.alarm.map(|(at, _)| at)) != [false; 2];
            self.ring_alarm();
        }
        self.post.flush();
        self.post.output.close();
        let end = match self.job.end {
            _ if self.timed_out => End::Exit(status::TIMED_OUT),
            end => end.unwrap_or(End::Exit(status::GUARD_FAILED)),
        };
        // A container's first process may never reap an orphan.
        if self.post.chosen.engine.is_slow_to_unload() && guard_linux::pid_namespace::is_the_hosts()
        {
            // The caller may go on at once, to unmount its directory or read its pipes to the end.
            drop(self.post.inquiries);
            let _ = process::chdir("/");
            let _ = rustix::stdio::dup2_stderr(std::io::stdout());
            self.job.finish(end, true);
        }
        end
    }

    /// Says whether any process of the run is left.
    fn follow_job(&mut self) -> bool {
        // In this order, a notice is judged by what the command has done since it was sent.
        let notice = self.job.next_notice();
        let has_orphans = |it: &Self| {
            !it.adopts_orphans
                && it
                    .post
                    .chosen
                    .engine
                    .processes()
                    .is_some_and(|all| !all.is_empty())
        };
        if !self.reap() && !has_orphans(self) {
            return false;
        }
        if let Some(notice) = notice {
            self.job.mirror(&notice);
        }
        self.detach_if_only_descendants_remain();
        true
    }

    /// Collects news of the children, and says whether any is left.
    fn reap(&mut self) -> bool {
        while let Ok(Some(_)) = self.children.read_signal() {}
        loop {
            match self
                .post
                .chosen
                .engine
                .reap(WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED)
            {
                Ok(Some((child, status))) => self.job.observe(child, status),
                Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    fn detach_if_only_descendants_remain(&mut self) {
        if let Some(end) = self
            .job
            .end
            .filter(|_| !self.timed_out && !self.is_detached)
        {
            self.is_detached = true;
            self.post.flush();
            self.post.output.let_go_of_the_caller();
            self.job.finish(end, true);
        }
    }

    fn ring_alarm(&mut self) {
        let now = Instant::now();
        let Some((_, signal)) = self.alarm.filter(|&(at, _)| at <= now) else {
            return;
        };
        self.timed_out = true;
        let pause = if signal == Signal::TERM {
            self.kill_after
        } else {
            SWEEP
        };
        self.alarm = now.checked_add(pause).map(|at| (at, Signal::KILL));
        tree::signal_descendants(signal);
    }
}
