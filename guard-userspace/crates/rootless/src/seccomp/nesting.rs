//! An `exec` beneath another. The kernel allows one supervisor for a process, so
//! the inner one sends its policies to the outer, and is sent its events.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::Result;
use guard_common::matcher::table::header;
use guard_control::{
    client::Client,
    protocol::{MAX_REQUEST_BYTES, Reply},
};
use guard_engine::Scope;
use guard_error::Failure;
use guard_events::{RunEvent, Sink};
use guard_linux::{thread::Thread, wait};
use guard_policy::{document, limits::MAX_TOTAL_BYTES};
use serde::{Deserialize, Serialize};

use super::{
    listener::{Answer, Trap},
    supervisor::Supervisor,
};
use crate::common::{Run, lock};

const MAX_NESTED_RUNS: usize = 512;
const JOIN_TIMEOUT: Duration = Duration::from_secs(30);

/// The first line on the socket. The rest is as on the running guard's.
#[derive(Serialize, Deserialize)]
struct Join {
    run: u64,
    tag: String,
    /// As documents, which every version can read.
    policies: Vec<String>,
}

/// Registers a run with the supervisor at the other end of `socket`.
pub fn join(mut socket: UnixStream, scope: &Scope, run: u64) -> Result<Client> {
    let join = Join {
        run,
        tag: scope.tag.clone(),
        policies: scope.policies().iter().map(document::to_json).collect(),
    };
    socket.write_all((guard_text::json(&join) + "\n").as_bytes())?;
    let mut client = Client::over(socket)?;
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

/// Gives the caller a socket, which a thread of its own then serves.
pub fn accept(supervisor: &Arc<Supervisor>, trap: &Trap) -> Answer {
    let (supervisor, keeper) = (Arc::clone(supervisor), trap.thread);
    let serve_new_socket = || {
        let (ours, theirs) = UnixStream::pair().ok()?;
        let has_room = lock(&supervisor.nested).len() < MAX_NESTED_RUNS;
        let builder = has_room.then(|| thread::Builder::new().name("nested".into()))?;
        builder
            .spawn(move || serve(&supervisor, keeper, Peer(BufReader::new(ours))))
            .ok()?;
        trap.answer_with(theirs.as_fd(), None, true).ok()
    };
    serve_new_socket().unwrap_or(Answer::Fail(libc::EAGAIN))
}

pub fn enter(supervisor: &Supervisor, trap: &Trap, run: u64) -> io::Result<()> {
    let (run, status) = (
        lock(&supervisor.nested).get(&run).cloned(),
        trap.thread.status()?,
    );
    // Or a user's policy could make a setuid program's reads fail.
    let may_enter = status.first::<u8>("NoNewPrivs")? == 1 || status.first::<u32>("Uid")? == 0;
    let run = run
        .filter(|_| may_enter)
        .ok_or(io::ErrorKind::PermissionDenied)?;
    supervisor.lineages.amend(trap, |lineage| {
        if !lineage.runs.contains(&run) {
            lineage.runs.push(run);
        }
    })
}

struct Peer(BufReader<UnixStream>);

impl Peer {
    /// Empty once the other end has gone.
    fn line(&mut self, most: u64) -> Vec<u8> {
        let mut line = Vec::new();
        let read = self.0.by_ref().take(most).read_until(b'\n', &mut line);
        read.map(|_| line).unwrap_or_default()
    }

    fn reply(&mut self, reply: &Reply) {
        let _ = self
            .0
            .get_mut()
            .write_all((guard_text::json(reply) + "\n").as_bytes());
    }
}

impl Sink for Peer {
    fn publish(&mut self, found: RunEvent) {
        self.reply(&Reply::Event(Arc::new(found.event)));
    }
}

fn serve(supervisor: &Supervisor, keeper: Thread, mut peer: Peer) {
    let (id, run) = match register(supervisor, &mut peer) {
        Ok(registered) => registered,
        Err(error) => return peer.reply(&Reply::Failed(Failure::from_error(&error))),
    };
    supervisor.report_unwatched_bequest(keeper, &run);
    peer.reply(&Reply::End);
    loop {
        let sources = [Some(peer.0.get_ref().as_fd()), Some(run.journal.as_fd())];
        let [has_spoken, _] = wait::until_readable(sources, run.journal.deadline());
        if !has_spoken {
            run.journal.pump(&mut peer);
        } else if peer.line(MAX_REQUEST_BYTES).is_empty() {
            break;
        } else {
            // It has only one request to make.
            supervisor.flush(&run, &mut peer);
            peer.reply(&Reply::End);
        }
    }
    lock(&supervisor.nested).remove(&id);
    supervisor.lineages.forget(&run);
}

fn register(supervisor: &Supervisor, peer: &mut Peer) -> Result<(u64, Arc<Run>)> {
    peer.0.get_ref().set_read_timeout(Some(JOIN_TIMEOUT))?;
    let join: Join = serde_json::from_slice(&peer.line(2 * MAX_TOTAL_BYTES as u64))?;
    let policies = document::from_json(&join.policies)?;
    let run = Arc::new(Run::new(Scope::new(policies, &join.tag, false)?, join.run)?);
    if run.selects(header::SELECTS_EXECUTABLES) && !supervisor.follows_exec {
        return Err(cannot_nest(
            "that one does not follow the start of programs, which `exclude` by `executable` needs",
            "give the outer one a policy with such an exclusion too, or leave it out of this one",
        )
        .into());
    }
    lock(&supervisor.nested)
        .entry(join.run)
        .or_insert_with(|| Arc::clone(&run));
    Ok((join.run, run))
}
