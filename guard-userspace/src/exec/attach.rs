//! Guards a process that is already running, from a watcher in a session of its own.

use std::{
    io::{self, Read, Write},
    os::fd::AsFd,
};

use anyhow::{Context, Result};
use guard_engine::Scope;
use guard_error::Failure;
use guard_linux::{mark::Mark, signal, thread::Thread, user::User};
use guard_rootless::watch::Root;
use nix::sys::{
    signal::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SigSet},
    signalfd::{SfdFlags, SignalFd},
};
use procfs::process::{Process, Stat};
use rustix::process::{self, WaitOptions};

use super::{Terms, inquiries::Inquiries, post::Post};
use crate::logging;

/// Returns the status to exit with: in the caller once the watch is in force, and in the watcher at its end.
pub fn attach(target: &Stat, terms: &Terms) -> Result<u8> {
    let (mut outcome, mut report) = io::pipe()?;
    signal::block_all()?;
    if guard_linux::process::fork()?.is_some() {
        drop(report);
        let mut status = [0];
        outcome
            .read_exact(&mut status)
            .context("the watcher was killed as it started")?;
        return Ok(status[0]);
    }
    match Watcher::start(target, terms) {
        Ok(watcher) => {
            let _ = report.write_all(&[0]);
            drop((report, outcome));
            watcher.run();
        }
        Err(error) => _ = report.write_all(&[logging::report(&error).exit_status()]),
    }
    Ok(0)
}

struct Watcher {
    post: Post,
    /// The stops of traced threads.
    children: SignalFd,
    dismissal: SignalFd,
}

impl Watcher {
    fn start(target: &Stat, terms: &Terms) -> Result<Self> {
        process::setsid()?;
        let (thread, user) = (Thread(target.pid.cast_unsigned()), User::behind_sudo()?);
        thread.io().map_err(|error| out_of_reach(target, &error))?;
        let (scope, output) = terms.open(user.as_ref())?;
        let scope = scope.map_or_else(
            || Scope::built_in(&terms.tagging.tag, terms.tagging.audit),
            Ok,
        )?;
        let mark = Mark::of_watcher(&Process::myself()?.stat()?);
        let inquiries = Inquiries::listen(user.as_ref().map(User::id), Some(mark));
        let root = Root::Attached {
            pid: thread.0,
            started: target.starttime,
            mark,
            replaces: Mark::on(target.pid),
        };
        let chosen = crate::choose::watch_late(scope, root, user.as_ref())?;
        mark.put_on(target.pid)
            .map_err(|error| out_of_reach(target, &error))?;
        if thread
            .read("syscall")
            .is_err_and(|it| it.kind() == io::ErrorKind::PermissionDenied)
        {
            tracing::info!(
                "process {} may not be traced from here, so an offender will be killed and not refused",
                target.pid
            );
        }

        let signals =
            |set| SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK);
        let mut watcher = Self {
            post: Post {
                chosen,
                output,
                inquiries,
            },
            children: signals(SIGCHLD.into())?,
            dismissal: signals(SigSet::from_iter([SIGTERM, SIGINT, SIGHUP]))?,
        };
        guard_linux::process::raise_file_limit();
        watcher.post.turn([None; 2], None);
        // Whoever started us may wait for the end of our output, or unmount our folder.
        guard_linux::process::release_inherited_descriptors();
        watcher.post.output.let_go_of_the_caller();
        process::chdir("/")?;
        guard_linux::process::release_free_memory();
        Ok(watcher)
    }

    fn run(mut self) {
        let mut is_dismissed = false;
        loop {
            let engine = &self.post.chosen.engine;
            if engine.is_deserted() || is_dismissed && !engine.is_mid_change() {
                break;
            }
            let dismissal = Some(self.dismissal.as_fd()).filter(|_| !is_dismissed);
            let [has_stops, has_dismissal] = self
                .post
                .turn([Some(self.children.as_fd()), dismissal], None);
            is_dismissed |= has_dismissal;
            if has_stops {
                while let Ok(Some(_)) = self.children.read_signal() {}
                while let Ok(Some(_)) = self.post.chosen.engine.reap(WaitOptions::NOHANG) {}
            }
        }
        self.post.flush();
        self.post.output.close();
    }
}

fn out_of_reach(target: &Stat, error: &io::Error) -> Failure {
    Failure::new(
        "attach.out-of-reach",
        format_args!("cannot watch process {}: {error}", target.pid),
        "attach as the user that it runs as; one that is setuid or not dumpable takes root, and `ulimit -Hx` must be unlimited",
    )
}
