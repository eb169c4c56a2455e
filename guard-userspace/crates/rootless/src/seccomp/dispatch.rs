//! Routes a seccomp notification to the handler of its system call.

use std::{
    io,
    sync::{Arc, atomic::Ordering},
    thread,
    time::Duration,
};

use guard_events::model::UnseenReason;

use super::{
    listener::{Notification, Response, UnseenCall},
    nesting, on_exec, on_open, on_read, prctl, signal_tracer,
    supervisor::Supervisor,
};
use crate::common::SyscallKind::*;

/// A call that cannot be judged goes ahead, and is reported as unseen.
pub fn handle(supervisor: &Arc<Supervisor>, call: &Notification) -> Response {
    if call.kind == OpenAt {
        wait_until_traced(supervisor, call);
    }
    route(supervisor, call).unwrap_or_else(|UnseenCall(reason, path)| {
        let state = supervisor.states.of(call.thread);
        // Most errors only mean that the caller was killed, and then no call goes ahead.
        if call.is_valid() && state.probe.is_none() {
            for run in &state.runs {
                (run.events).push_unseen(reason, call.thread, path.as_deref());
            }
        }
        Response::Continue
    })
}

/// Delays the command for at most about 100 ms, until the signal tracer has attached. A program
/// opens its libraries first, so this keeps it from forking a child that would not be traced.
fn wait_until_traced(supervisor: &Supervisor, call: &Notification) {
    let must_wait = || {
        supervisor.is_starting.load(Ordering::Relaxed)
            && call.thread.tgid().ok() != Some(std::process::id())
    };
    for _ in (0..1000).take_while(|_| must_wait()) {
        thread::sleep(Duration::from_micros(50));
    }
}

fn route(supervisor: &Arc<Supervisor>, call: &Notification) -> Result<Response, UnseenCall> {
    let (states, args) = (&supervisor.states, call.args);
    if let Some(fd) = call.read_fd() {
        return on_read::read(supervisor, call, fd);
    }
    Ok(match call.kind {
        Open | OpenAt | OpenAt2 => on_open::open(supervisor, call)?,
        Dup | DupTo | Fcntl => on_read::dup(supervisor, call)?,
        Exec | ExecAt => on_exec::exec(states, call),
        LandlockRestrict => states.on_landlock(call),
        // Without a new limit, it only reads the old one.
        Prlimit if args[2] == 0 => Response::Continue,
        Prlimit => states.on_setrlimit(call, args[3] != 0),
        Setrlimit => states.on_setrlimit(call, false),
        AioSetup => return Err(UnseenReason::Aio.into()),
        // io_uring's reads bypass the filter. Runtimes fall back without it, as under Docker.
        UringSetup => {
            report_unsupported(supervisor, call, UnseenReason::IoUring);
            Response::Fail(libc::ENOSYS)
        }
        // The kernel refuses a second listener. A call with no program only tests for the flag.
        Seccomp if args[2] != 0 => {
            report_unsupported(supervisor, call, UnseenReason::Listener);
            Response::Continue
        }
        Ptrace => signal_tracer::make_way_for_debugger(&supervisor.detach_requests, call),
        Prctl => match args[1] {
            prctl::CONNECT => nesting::accept(supervisor, call),
            prctl::ENTER => ok_or_eperm(nesting::enter(supervisor, call, args[2])),
            prctl::PROBE => ok_or_eperm(states.make_probe(call)),
            _ => Response::Continue,
        },
        _ => Response::Continue,
    })
}

fn report_unsupported(supervisor: &Supervisor, call: &Notification, reason: UnseenReason) {
    let runs = &supervisor.states.of(call.thread).runs;
    if let Some(innermost) = runs.last() {
        let event = innermost.describe_unsupported(reason, call.thread);
        (runs.iter()).for_each(|run| run.events.push_once(event.clone()));
    }
}

fn ok_or_eperm(outcome: io::Result<()>) -> Response {
    outcome.map_or(Response::Fail(libc::EPERM), |()| Response::Succeed)
}
