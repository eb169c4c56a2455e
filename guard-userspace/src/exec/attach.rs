//! Guards a process that is already running, from a watcher in a session of its own.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::AsFd,
};

use anyhow::{Context, Result};
use guard_error::Failure;
use guard_linux::{mark::AttachMark, process, signal, thread::Thread, user::SudoUser};
use guard_rootless::watch::RunRoot;
use nix::sys::{
    signal::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SigSet},
    signalfd::SignalFd,
};
use procfs::process::{Process, Stat};
use rustix::process::{WaitOptions, chdir, setsid};

use super::{guarded_run::GuardedRun, options::RunOptions, server::RunServer, signal_fd};
use crate::{choose, logging};

/// Returns twice, each time with the status to exit with: in the caller once the process is being
/// watched, and in the watcher at its end. The caller holds `lock` until then.
pub fn attach(target: &Stat, options: &RunOptions, lock: Option<File>) -> Result<u8> {
    let (mut status_reader, mut status_writer) = io::pipe()?;
    signal::block_all()?;
    if process::fork()?.is_some() {
        drop(status_writer);
        let mut status = [0];
        status_reader
            .read_exact(&mut status)
            .context("the watcher was killed as it started")?;
        return Ok(status[0]);
    }
    drop(lock);
    match AttachedWatcher::start(target, options) {
        Ok(watcher) => {
            let _ = status_writer.write_all(&[0]);
            drop((status_writer, status_reader));
            watcher.run_to_end();
        }
        Err(error) => _ = status_writer.write_all(&[logging::report(&error).exit_status()]),
    }
    Ok(0)
}

struct AttachedWatcher {
    run: GuardedRun,
    /// `SIGCHLD`, which reports the stops of traced threads.
    children: SignalFd,
    stop_signals: SignalFd,
}

impl AttachedWatcher {
    fn start(target: &Stat, options: &RunOptions) -> Result<Self> {
        setsid()?;
        let (thread, user) = (Thread(target.pid.cast_unsigned()), SudoUser::from_env()?);
        thread.io().map_err(|error| out_of_reach(target, &error))?;
        let (scope, output) = options.open(user.as_ref())?;
        let mark = AttachMark::of_watcher(&Process::myself()?.stat()?);
        let mut server = RunServer::listen(user.as_ref().map(SudoUser::id), Some(mark));
        server.started_by.clone_from(&options.started_by);
        server.settings.clone_from(&options.settings);
        let root = RunRoot::Attached {
            pid: thread.0,
            started: target.starttime,
            mark,
            replaces: AttachMark::of_process(target.pid),
        };
        let chosen = choose::start_watching(scope, &options.tag_request, root, user.as_ref())?;
        mark.put_on(target.pid)
            .map_err(|error| out_of_reach(target, &error))?;
        if (thread.check_ptrace_access())
            .is_err_and(|it| it.kind() == io::ErrorKind::PermissionDenied)
        {
            tracing::info!(
                "process {} may not be traced from here, so an offender will be killed and not refused",
                target.pid
            );
        }

        let mut watcher = Self {
            run: GuardedRun::new(chosen, output, server),
            children: signal_fd::open(SIGCHLD)?,
            stop_signals: signal_fd::open(SigSet::from_iter([SIGTERM, SIGINT, SIGHUP]))?,
        };
        process::raise_file_limit();
        watcher.run.poll([None; 2], None);
        if options.started_by.is_some() {
            watcher.run.chosen.engine.note_agent(thread.0);
        }
        // The caller may wait for the end of our output, or want to unmount our working directory.
        process::release_inherited_descriptors();
        watcher.run.output.release_stderr();
        chdir("/")?;
        process::release_free_memory();
        Ok(watcher)
    }

    fn run_to_end(mut self) {
        let mut is_stopping = false;
        loop {
            let engine = &self.run.chosen.engine;
            if engine.has_no_processes() || is_stopping && !engine.is_modifying_call() {
                break;
            }
            let stop_signals = Some(self.stop_signals.as_fd()).filter(|_| !is_stopping);
            let sources = [Some(self.children.as_fd()), stop_signals];
            let [has_children, has_stop_signal] = self.run.poll(sources, None);
            is_stopping |= has_stop_signal;
            if has_children {
                while let Ok(Some(_)) = self.children.read_signal() {}
                while let Ok(Some(_)) = self.run.chosen.engine.reap(WaitOptions::NOHANG) {}
            }
        }
        self.run.flush();
        self.run.output.close();
    }
}

fn out_of_reach(target: &Stat, error: &io::Error) -> Failure {
    Failure::new(
        "attach.out-of-reach",
        format_args!("cannot watch process {}: {error}", target.pid),
        "attach as the user that it runs as; one that is setuid or not dumpable takes root, and `ulimit -Hx` must be unlimited",
    )
}
