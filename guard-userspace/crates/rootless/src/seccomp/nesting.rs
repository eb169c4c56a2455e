//! An `exec` inside another. The kernel allows a process only one supervisor, so the inner `exec`
//! sends its policies to the outer one over a socket, and gets its events back.

use std::{
    io::{self, BufRead, BufReader, ErrorKind::PermissionDenied, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Result, bail};
use guard_control::{
    client::Client,
    protocol::{MAX_REQUEST_BYTES, Reply},
};
use guard_engine::Scope;
use guard_error::Failure;
use guard_events::{RunEvent, Sink};
use guard_linux::{thread::Thread, wait};
use guard_policy::{document, input_limits::MAX_TOTAL_BYTES};
use serde::{Deserialize, Serialize};

use super::{
    listener::{Notification, Response},
    supervisor::Supervisor,
};
use crate::common::{CompiledRun, lock};

const MAX_NESTED_RUNS: usize = 512;
const JOIN_TIMEOUT: Duration = Duration::from_secs(30);

/// The first line on the socket. After it, the protocol is that of the running guard's socket.
#[derive(Serialize, Deserialize)]
struct JoinRequest {
    run: u64,
    tag: String,
    /// As policy documents, since the two ends may be different versions of readguard.
    policies: Vec<String>,
}

/// Registers a run with the supervisor at the other end of `socket`.
pub fn join(mut socket: UnixStream, scope: &Scope, run: u64) -> Result<Client> {
    let join = JoinRequest {
        run,
        tag: scope.tag.clone(),
        policies: scope.policies().iter().map(document::to_json).collect(),
    };
    socket.write_all((guard_text::json(&join) + "\n").as_bytes())?;
    let mut client = Client::from_stream(socket)?;
    client.receive()?;
    Ok(client)
}

pub fn cannot_nest(cause: impl std::fmt::Display, cure: &str) -> Failure {
    Failure::new(
        "exec.cannot-nest",
        format_args!("cannot join the `readguard exec` around this one: {cause}"),
        cure,
    )
}

/// Returns a socket to the caller, and starts a thread that serves its other end.
pub fn accept(supervisor: &Arc<Supervisor>, call: &Notification) -> Response {
    let (supervisor, keeper) = (Arc::clone(supervisor), call.thread);
    let serve_new_socket = || {
        let (ours, theirs) = UnixStream::pair().ok()?;
        let has_room = lock(&supervisor.nested).len() < MAX_NESTED_RUNS;
        let builder = has_room.then(|| thread::Builder::new().name("nested".into()))?;
        builder
            .spawn(move || serve(&supervisor, keeper, InnerExec(BufReader::new(ours))))
            .ok()?;
        call.respond_with_fd(theirs.as_fd(), None, true).ok()
    };
    serve_new_socket().unwrap_or(Response::Fail(libc::EAGAIN))
}

/// Adds the calling process to the nested run with this id.
pub fn enter(supervisor: &Supervisor, call: &Notification, id: u64) -> io::Result<()> {
    let run = lock(&supervisor.nested).get(&id).cloned();
    let status = call.thread.status()?;
    // Without `no_new_privs`, a user's policy could make a setuid program's reads fail.
    let may_enter = status.first::<u8>("NoNewPrivs")? == 1 || status.first::<u32>("Uid")? == 0;
    let run = run.filter(|_| may_enter).ok_or(PermissionDenied)?;
    supervisor.states.update(call, |state| {
        if !state.runs.contains(&run) {
            state.runs.push(run);
        }
    })
}

struct InnerExec(BufReader<UnixStream>);

impl InnerExec {
    /// Empty once the other end has gone.
    fn line(&mut self, max_bytes: u64) -> Vec<u8> {
        let mut line = Vec::new();
        let read = self.0.by_ref().take(max_bytes).read_until(b'\n', &mut line);
        read.map(|_| line).unwrap_or_default()
    }

    fn reply(&mut self, reply: &Reply) {
        let line = guard_text::json(reply) + "\n";
        let _ = self.0.get_mut().write_all(line.as_bytes());
    }
}

impl Sink for InnerExec {
    fn publish(&mut self, found: RunEvent) {
        self.reply(&Reply::Event(Arc::new(found.event)));
    }
}

fn serve(supervisor: &Supervisor, keeper: Thread, mut inner: InnerExec) {
    let (id, run) = match register(supervisor, &mut inner) {
        Ok(registered) => registered,
        Err(error) => return inner.reply(&Reply::Failed(Failure::from_error(&error))),
    };
    supervisor.report_unseen_inherited_files(keeper, &run);
    inner.reply(&Reply::End);
    loop {
        let fds = [inner.0.get_ref().as_fd(), run.events.eventfd.as_fd()];
        let [has_request, _] = wait::until_readable(fds.map(Some), run.events.deadline());
        if !has_request {
            run.events.pump(&mut inner);
        } else if inner.line(MAX_REQUEST_BYTES).is_empty() {
            break;
        } else {
            // The only request that the inner `exec` makes is to flush.
            supervisor.flush(&run, &mut inner);
            inner.reply(&Reply::End);
        }
    }
    lock(&supervisor.nested).remove(&id);
    supervisor.states.forget(&run);
}

fn register(supervisor: &Supervisor, inner: &mut InnerExec) -> Result<(u64, Arc<CompiledRun>)> {
    inner.0.get_ref().set_read_timeout(Some(JOIN_TIMEOUT))?;
    let join: JoinRequest = serde_json::from_slice(&inner.line(2 * MAX_TOTAL_BYTES as u64))?;
    let policies = document::from_json(&join.policies)?;
    let scope = Scope::new(policies, &join.tag, false)?;
    let run = Arc::new(CompiledRun::new(scope, join.run)?);
    if run.selects_executables() && !supervisor.run.selects_executables() {
        bail!(cannot_nest(
            "that one does not follow the start of programs, which `exclude` by `executable` needs",
            "give the outer one a policy with such an exclusion too, or leave it out of this one",
        ));
    }
    let mut nested = lock(&supervisor.nested);
    anyhow::ensure!(!nested.contains_key(&join.run), "another run has that id");
    nested.insert(join.run, Arc::clone(&run));
    Ok((join.run, run))
}
