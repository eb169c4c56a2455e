//! Starts the command, and holds its engine until its last descendant has ended.

use std::{
    os::fd::AsFd,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::sys::{
    signal::SIGCHLD,
    signalfd::{SfdFlags, SignalFd},
};
use rustix::{
    io::Errno,
    process::{self, Signal, WaitOptions},
};

use super::{
    Plan, command, group, inquiries::Inquiries, job::Job, link::End, output::Output, status,
};
use crate::{
    engine::{Chosen, Scope},
    logging, policy,
    sys::{self, signal, tree, user::User},
};

/// A tree that forks while it is killed is swept again this often.
const SWEEP: Duration = Duration::from_millis(20);

struct Keeper<'run> {
    job: &'run mut Job,
    chosen: Chosen,
    inquiries: Inquiries,
    output: Output,
    children: SignalFd,
    /// When the tree gets its next signal, and which.
    alarm: Option<(Instant, Signal)>,
    timed_out: bool,
    kill_after: Duration,
    is_detached: bool,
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

/// Opens the files that the caller has named. The policies come first, so a bad one creates no file.
fn open_files(plan: &Plan) -> Result<(Option<Scope>, Output)> {
    let mut scope = None;
    if !plan.policy_paths.is_empty() {
        let loaded = policy::load(&plan.policy_paths)?;
        loaded.warnings.print();
        scope = Some(Scope::new(
            loaded.policies,
            &plan.tagging.tag,
            plan.tagging.audit,
        )?);
    }
    Ok((scope, Output::open(plan)?))
}

impl<'run> Keeper<'run> {
    fn start(plan: &Plan, job: &'run mut Job, signals: signal::Inherited) -> Result<Self> {
        let children = SignalFd::with_flags(
            &SIGCHLD.into(),
            SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
        )?;
        process::set_child_subreaper(Some(process::getpid()))?;
        let user = User::behind_sudo()?;
        let (scope, output) = match &user {
            Some(user) => user.act(|| open_files(plan))?,
            None => open_files(plan)?,
        };
        let inquiries = Inquiries::listen(user.as_ref().map(User::id));
        let (command, chosen) = command::spawn(plan, scope, user, signals)?;
        group::leave_the_callers();
        sys::process::release_inherited_descriptors();
        sys::process::raise_file_limit();
        job.begin(command);

        let deadline = plan
            .timeout
            .and_then(|timeout| Instant::now().checked_add(timeout));
        Ok(Self {
            job,
            chosen,
            inquiries,
            output,
            children,
            alarm: deadline.map(|at| (at, Signal::TERM)),
            timed_out: false,
            kill_after: plan.kill_after,
            is_detached: false,
        })
    }

    fn run(mut self) -> End {
        loop {
            // In this order, a notice is judged by what the command has done since it was sent.
            let notice = self.job.next_notice();
            if !self.reap() {
                break;
            }
            if let Some(notice) = notice {
                self.job.mirror(&notice);
            }
            self.detach_if_only_descendants_remain();
            self.wait();
            self.ring_alarm();
        }
        self.chosen.engine.flush(&mut self.output);
        self.output.close();
        let end = match self.job.end {
            _ if self.timed_out => End::Exit(status::TIMED_OUT),
            end => end.unwrap_or(End::Exit(status::GUARD_FAILED)),
        };
        // A container's first process may never reap an orphan.
        if self.chosen.engine.is_slow_to_unload() && sys::pid_namespace::is_the_hosts() {
            // The caller may go on at once, to unmount its directory or read its pipes to the end.
            drop(self.inquiries);
            let _ = process::chdir("/");
            let _ = rustix::stdio::dup2_stderr(std::io::stdout());
            self.job.finish(end, true);
        }
        end
    }

    /// Collects news of the children, and says whether any is left.
    fn reap(&mut self) -> bool {
        while let Ok(Some(_)) = self.children.read_signal() {}
        loop {
            match process::wait(
                WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED,
            ) {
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
            self.chosen.engine.flush(&mut self.output);
            self.output.let_go_of_the_caller();
            self.job.finish(end, true);
        }
    }

    fn wait(&mut self) {
        let alarm = self.alarm.map(|(at, _)| at);
        let deadline = alarm.into_iter().chain(self.chosen.engine.deadline()).min();
        let sources = [
            self.chosen.engine.events(),
            self.job.notices(),
            Some(self.children.as_fd()),
            self.inquiries.callers(),
        ];
        let [has_events, .., has_caller] = sys::wait::until_readable(sources, deadline);
        self.chosen.engine.pump(has_events, &mut self.output);
        if has_caller && let Some(inquiry) = self.inquiries.next(&self.chosen, self.output.task()) {
            if inquiry.wants_refusals() {
                self.chosen.engine.flush(&mut self.output);
            }
            inquiry.answer(&self.chosen.policies, &mut self.output.untold);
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
