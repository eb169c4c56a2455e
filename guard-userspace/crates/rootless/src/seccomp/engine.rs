//! Starts a supervisor, or joins the one of an outer run, and implements [`Engine`] for it.

use std::{
    io,
    os::{fd::BorrowedFd, unix::process::CommandExt},
    process::Command,
    sync::{Arc, atomic::Ordering, mpsc},
    time::Instant,
};

use anyhow::{Result, anyhow, ensure};
use guard_engine::{Engine, Scope, needs_restart, remote::Remote};
use guard_error::Failure;
use guard_events::Sink;
use guard_linux::{host, ptrace::PtraceStop, thread::Thread};
use rustix::process::{self, Pid, WaitOptions, WaitStatus};

use super::{
    filter, listener::SeccompListener, nesting, pool, prctl, self_test,
    signal_tracer::SignalTracer, supervisor::Supervisor,
};
use crate::{
    common::{Abi, CompiledRun, check_proc},
    watch::{RunRoot, Wakeups, WatchEngine},
};

/// Returns once the self-test has passed. The calling thread must be the one that starts `command`.
pub fn guard_this_thread(scope: Scope, id: u64, command: &mut Command) -> Result<Box<dyn Engine>> {
    let outer = prctl::connect()
        .map_err(|_| nesting::cannot_nest("it has too many", "wait for some of them to end"))?;
    let Some(socket) = outer else {
        return Ok(Box::new(SeccompEngine::start(scope, id)?));
    };
    let client = nesting::join(socket, &scope, id)?;
    if !process::geteuid().is_root() {
        rustix::thread::set_no_new_privs(true)?;
    }
    self_test::run(Some(id))?;
    // SAFETY: the closure only makes a system call.
    unsafe { command.pre_exec(move || prctl::enter(id)) };
    let if_lost = "the command can no longer open files";
    Ok(Box::new(Remote::new(client, if_lost)))
}

struct SeccompEngine {
    supervisor: Arc<Supervisor>,
    tracer: SignalTracer,
    /// For the descriptors whose reads the filter does not intercept.
    watcher: WatchEngine,
    /// `None` once the command has been reaped.
    command: Option<Pid>,
}

impl SeccompEngine {
    fn start(scope: Scope, id: u64) -> Result<Self> {
        check_proc()?;
        let (run, (sender, requests)) = (Arc::new(CompiledRun::new(scope, id)?), mpsc::channel());
        let supervisor = Arc::new(Supervisor::new(&run, sender)?);
        let intercepted: Vec<_> = supervisor.window.intercepted().collect();
        let mut watcher =
            WatchEngine::new(run.clone(), RunRoot::Descendants, Some(Wakeups::new()?));
        let shared = Arc::clone(&supervisor);
        let runs_of = move |thread| shared.states.of(thread).runs.clone();
        watcher.work_with_seccomp(intercepted.clone(), Box::new(runs_of));
        let pool = pool::start(Arc::clone(&supervisor))?;
        let filter = filter::assemble(Abi::all(), &supervisor.window, run.selects_executables());
        let listener = SeccompListener::install(&filter).map_err(|error| cannot_install(&error))?;
        if !listener.can_respond_with_fd() {
            return Err(cannot_install(&io::ErrorKind::Unsupported.into()).into());
        }
        pool.send(listener)
            .map_err(|_| anyhow!("the supervisor crashed"))?;
        self_test::run(None)?;
        supervisor.is_starting.store(true, Ordering::Relaxed);
        Ok(Self {
            supervisor,
            tracer: SignalTracer::new(run, intercepted, requests),
            watcher,
            command: None,
        })
    }

    /// Passes a result of `wait` to the two tracers. False if the keeper must see it too.
    fn handle_wait_status(&mut self, child: Pid, status: WaitStatus) -> bool {
        let thread = Thread::from(child);
        if status.continued() {
            return false;
        }
        let Some(mut stop) = PtraceStop::of(status) else {
            self.watcher.handle_stop(thread, None);
            self.tracer.forget(thread);
            self.command.take_if(|it| *it == child);
            return false;
        };
        let was_restarting = self.tracer.is_restarting(thread);
        let is_for_signal_tracer = was_restarting || !self.watcher.is_restarting(thread);
        if is_for_signal_tracer && self.tracer.restart_call(thread, stop) {
            return stop != PtraceStop::Group;
        }
        if was_restarting {
            // The watcher did not see that call begin, so it must not see the call end.
            stop = PtraceStop::Signal(0);
        }
        self.watcher.handle_stop(thread, Some(stop))
            || self.tracer.resume(thread, stop) && stop != PtraceStop::Group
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
            host::kernel_release()
        ),
        format_args!(
            "use Linux 5.14 or later, outside gVisor, or run `exec` under sudo for the eBPF engine; {}",
            guard_error::host::ADVICE
        ),
    )
}

impl Engine for SeccompEngine {
    fn reload(&mut self, scope: Scope) -> Result<()> {
        let first = &self.supervisor.run;
        let run = Arc::new(first.reloaded(scope)?);
        ensure!(
            first.selects_executables() || !run.selects_executables(),
            needs_restart(
                "the seccomp filter cannot be changed to follow `exclude` by `executable`"
            )
        );
        self.supervisor.states.replace_outermost(&run);
        self.watcher.replace_run(run);
        Ok(())
    }

    fn events(&self) -> Option<BorrowedFd<'_>> {
        self.watcher.events()
    }

    fn deadline(&self) -> Option<Instant> {
        self.watcher.deadline()
    }

    /// The watcher shares the run's event queue, and publishes it.
    fn pump(&mut self, is_readable: bool, sink: &mut dyn Sink) {
        let files = &self.supervisor.files;
        if files.next_sweep().is_some_and(|due| due <= Instant::now()) {
            files.sweep();
        }
        self.watcher.pump(is_readable, sink);
    }

    fn flush(&mut self, sink: &mut dyn Sink) {
        self.supervisor.flush(&self.supervisor.run, sink);
        self.watcher.flush(sink);
    }

    fn on_command_start(&mut self, command: Pid) {
        SignalTracer::attach(command.into());
        self.command = Some(command);
        self.supervisor.is_starting.store(false, Ordering::Relaxed);
    }

    fn reap(&mut self, options: WaitOptions) -> rustix::io::Result<Option<(Pid, WaitStatus)>> {
        self.tracer.take_requests();
        loop {
            // `WCONTINUED` is for the command alone. For any other traced process, we would
            // consume the status that its real parent is waiting for.
            let wait_for = |command| process::waitpid(Some(command), options).ok()?;
            let waited = match self.command.and_then(wait_for) {
                None => process::wait(options - WaitOptions::CONTINUED)?,
                of_command => of_command,
            };
            if !waited.is_some_and(|(child, status)| self.handle_wait_status(child, status)) {
                return Ok(waited);
            }
        }
    }

    fn note_agent(&mut self, pid: u32) {
        self.watcher.note_agent(pid);
    }

    fn is_slow_to_unload(&self) -> bool {
        self.watcher.is_slow_to_unload()
    }
}
