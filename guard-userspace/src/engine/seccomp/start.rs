//! Starts a supervisor, or joins the one that is there already.

use std::{
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::Command,
    sync::Arc,
    time::Instant,
};

use anyhow::{Result, anyhow};

use super::{filter, listener::Listener, nesting, pool, proof, request, supervisor::Supervisor};
use crate::{
    engine::{
        Engine, Scope,
        remote::Remote,
        userspace::{Run, check_proc},
    },
    error::Failure,
    event::Sink,
    sys::host,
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
    if !rustix::process::geteuid().is_root() {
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
}

impl Supervised {
    fn start(scope: Scope, id: u64) -> Result<Self> {
        check_proc()?;
        let run = Arc::new(Run::new(scope, id)?);
        let supervisor = Arc::new(Supervisor::new(&run)?);
        let pool = pool::start(Arc::clone(&supervisor))?;
        let filter = filter::assemble(&supervisor.window, supervisor.follows_exec);
        let listener = Listener::install(&filter).map_err(|error| cannot_install(&error))?;
        if !listener.can_answer_with_files() {
            return Err(cannot_install(&io::ErrorKind::Unsupported.into()).into());
        }
        pool.send(listener)
            .map_err(|_| anyhow!("the supervisor crashed"))?;
        proof::prove(None)?;
        Ok(Self { supervisor, run })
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
        Some(self.run.journal.as_fd())
    }

    fn deadline(&self) -> Option<Instant> {
        self.run
            .journal
            .deadline()
            .into_iter()
            .chain(self.supervisor.ledger.deadline())
            .min()
    }

    fn pump(&mut self, _is_readable: bool, sink: &mut dyn Sink) {
        let ledger = &self.supervisor.ledger;
        if ledger.deadline().is_some_and(|due| due <= Instant::now()) {
            ledger.sweep();
        }
        self.run.journal.pump(sink);
    }

    fn flush(&mut self, sink: &mut dyn Sink) {
        self.supervisor.flush(&self.run, sink);
    }
}
