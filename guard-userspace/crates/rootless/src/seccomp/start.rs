//! Starts a supervisor, or joins the one that is there already.

use std::{
    io,
    os::{
        fd::BorrowedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    process::Command,
    sync::{Arc, atomic::Ordering, mpsc},
    time::Instant,
};

use anyhow::{Result, anyhow};
use guard_engine::{Engine, Scope, remote::Remote};
use guard_error::Failure;
use guard_events::Sink;
use guard_linux::{host, ptrace::Stop, thread::Thread};
use rustix::process::{self, Pid, WaitOptions, WaitStatus};

use super::{
    filter, listener::Listener, nesting, pool, proof, request, shield::Shield,
    supervisor::Supervisor,
};
use crate::{
    common::{Run, check_proc},
    watch,
    watch::{Root, Watcher},
};

/// Returns once a denial and a cap have been proven. The calling thread must be the one that starts `command`.
pub fn guard_this_thread(scope: Scope, id: u64, command: &mut Command) -> Result<Box<dyn Engine>> {
    let outer = request::connect()
        .map_err(|_| nesting::cannot_nest("it has too many", "wait for some of them to end"))?;
    Ok(match outer {
        Some(socket) => Box::new(join(socket, &scope, id, command)?),
        None => Box::new(Supervised::start(scope, id)?),
    })
}

fn join(socket: UnixStream, scope: &Scope, id: u64, command: &mut Command) -> Result<Remote> {
    let client = nesting::join(socket, scope, id)?;
    if !process::geteuid().is_root() {
        rustix::thread::set_no_new_privs(true)?;
    }
    proof::prove(Some(id))?;
    // SAFETY: the closure only makes a system call.
    unsafe { command.pre_exec(move || request::enter(id)) };
    Ok(Remote::new(client, "the command can no longer open files"))
}

struct Supervised {
    supervisor: Arc<Supervisor>,
    run: Arc<Run>,
    shield: Shield,
    /// For the files that are outside the window.
    watcher: Watcher,
    /// Until it has been reaped.
    command: Option<Pid>,
}

impl Supervised {
    fn start(scope: Scope, id: u64) -> Result<Self> {
        check_proc()?;
        let (run, (releases, requests)) = (Arc::new(Run::new(scope, id)?), mpsc::channel());
        let supervisor = Arc::new(Supervisor::new(&run, releases)?);
        let mut watcher = watch::unproven(Arc::clone(&run), Root::Descendants)?;
        watcher.spare(supervisor.window.watched().collect());
        let pool = pool::start(Arc::clone(&supervisor))?;
        let filter = filter::assemble(&supervisor.window, supervisor.follows_exec);
        let listener = Listener::install(&filter).map_err(|error| cannot_install(&error))?;
        if !listener.can_answer_with_files() {
            return Err(cannot_install(&io::ErrorKind::Unsupported.into()).into());
        }
        pool.send(listener)
            .map_err(|_| anyhow!("the supervisor crashed"))?;
        proof::prove(None)?;
        supervisor.is_starting.store(true, Ordering::Relaxed);
        Ok(Self {
            shield: Shield::new(Arc::clone(&supervisor), requests),
            supervisor,
            run,
            watcher,
            command: None,
        })
    }

    /// Deals with what `wait` has said, and returns false if the keeper needs to know of it.
    fn absorb(&mut self, child: Pid, status: WaitStatus) -> bool {
        let (thread, stop) = (Thread::from(child), Stop::of(status));
        if status.continued() {
            return false;
        }
        let Some(mut stop) = stop else {
            self.watcher.attend(thread, None);
            self.shield.forget(thread);
            self.command.take_if(|it| *it == child);
            return false;
        };
        let was_repairing = self.shield.is_repairing(thread);
        let is_shields = was_repairing || !self.watcher.is_repairing(thread);
        if is_shields && self.shield.repair(thread, stop) {
            return stop != Stop::Group;
        }
        if was_repairing {
            // The watcher has not seen that call begin, so for it the thread is between two.
            stop = Stop::Signal(0);
        }
        self.watcher.attend(thread, Some(stop))
            || self.shield.resume(thread, stop) && stop != Stop::Group
    }
}

fn cannot_install(error: &io::Error) -> Failure {
    if error.kind() == io::ErrorKind::ResourceBusy {
        return Failure::new(
            "host.seccomp-taken",
            "another program already supervises this process through seccomp, and the kernel allows only one",
            "start `exec` outside that sandbox, or use `sudo readguard run`; under WSL2, turn mirrored networking off",
        );
    }
    Failure::new(
        "host.no-seccomp",
        format_args!(
            "kernel {} lacks or forbids seccomp user notification: {error}",
            host::release()
        ),
        format_args!(
            "use Linux 5.14 or later, outside gVisor, or run `exec` under sudo for the eBPF engine; {}",
            host::ADVICE
        ),
    )
}

impl Engine for Supervised {
    fn events(&self) -> Option<BorrowedFd<'_>> {
        self.watcher.events()
    }

    fn deadline(&self) -> Option<Instant> {
        self.watcher.deadline()
    }

    /// The watcher has the same journal, and publishes it at each look.
    fn pump(&mut self, is_readable: bool, sink: &mut dyn Sink) {
        let ledger = &self.supervisor.ledger;
        if ledger.deadline().is_some_and(|due| due <= Instant::now()) {
            ledger.sweep();
        }
        self.watcher.pump(is_readable, sink);
    }

    fn flush(&mut self, sink: &mut dyn Sink) {
        self.supervisor.flush(&self.run, sink);
        self.watcher.flush(sink);
    }

    fn begin(&mut self, command: Pid) {
        Shield::cover(command.into());
        self.command = Some(command);
        self.supervisor.is_starting.store(false, Ordering::Relaxed);
    }

    fn reap(&mut self, options: WaitOptions) -> rustix::io::Result<Option<(Pid, WaitStatus)>> {
        self.shield.take_requests();
        loop {
            // A tracer that asks for all would take the news that a process goes on from its parent.
            let of_command = self
                .command
                .and_then(|it| process::waitpid(Some(it), options).ok()?);
            let news = of_command.map_or_else(
                || process::wait(options - WaitOptions::CONTINUED),
                |it| Ok(Some(it)),
            )?;
            if !news.is_some_and(|(child, status)| self.absorb(child, status)) {
                return Ok(news);
            }
        }
    }

    fn is_slow_to_unload(&self) -> bool {
        self.watcher.is_slow_to_unload()
    }
}
