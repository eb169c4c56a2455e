//! Answers `hook`, `ps`, `status` and `explain` about one run.
//!
//! Anyone is greeted with what guards the run. Only root, the run's user and its own
//! processes are then waited for, so nobody else can hold up the keeper.

use std::{
    io::{Read, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::{UnixListener, UnixStream},
    },
    time::Duration,
};

use nix::sys::socket::{getsockopt, sockopt};

use crate::{
    control::{
        protocol::{MAX_REQUEST_BYTES, Reply, Request},
        run_socket,
        runs::RunStatus,
    },
    engine::Chosen,
    event::{digest::Digest, model},
    explain::Explainer,
    policy::model::{Mode, Policy},
    sys::{host, tree},
    text,
};

/// A stranger may be at the end of a very long line.
const MAX_GENERATIONS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Inquiries {
    listener: Option<UnixListener>,
    /// Whoever called `sudo`.
    user: Option<u32>,
}

impl Inquiries {
    /// The command is guarded all the same if nobody can ask.
    pub fn listen(user: Option<u32>) -> Self {
        let listener = run_socket::listen().inspect_err(|error| {
            tracing::debug!("`hook` and `ps` will not find this run: {error}")
        });
        Self {
            listener: listener.ok(),
            user,
        }
    }

    /// Readable when someone is waiting.
    pub fn callers(&self) -> Option<BorrowedFd<'_>> {
        self.listener.as_ref().map(AsFd::as_fd)
    }

    /// Greets one caller, and returns their request if they make one.
    pub fn next(&self, chosen: &Chosen, task: Option<&str>) -> Option<Question> {
        let (stream, _) = self.listener.as_ref()?.accept().ok()?;
        let caller = getsockopt(&stream, sockopt::PeerCredentials).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        stream.set_write_timeout(Some(PATIENCE)).ok()?;
        send(&stream, &Reply::Run(describe(chosen, task)));

        let keeper = std::process::id().cast_signed();
        let is_inside = tree::ancestors(caller.pid())
            .take(MAX_GENERATIONS)
            .any(|it| it.pid == keeper);
        if !is_inside && !host::is_root_or_self(caller.uid()) && self.user != Some(caller.uid()) {
            return None;
        }
        let mut line = vec![0; MAX_REQUEST_BYTES as usize];
        let len = (&stream).read(&mut line).ok()?;
        Some(Question {
            request: serde_json::from_slice(&line[..len]).ok()?,
            is_inside,
            stream,
        })
    }
}

pub struct Question {
    request: Request,
    is_inside: bool,
    stream: UnixStream,
}

impl Question {
    pub fn wants_refusals(&self) -> bool {
        self.is_inside && matches!(self.request, Request::Untold)
    }

    pub fn answer(self, policies: &[Policy], untold: &mut Digest) {
        let reply = match &self.request {
            _ if self.wants_refusals() => Reply::Untold(std::mem::take(untold)),
            Request::Explain { file, .. } => {
                Reply::Outcomes(Some(Explainer::in_force(policies).outcomes(file)))
            }
            _ => return,
        };
        send(&self.stream, &reply);
    }
}

/// In one call, so that the timeout bounds the whole.
fn send(mut stream: &UnixStream, reply: &Reply) {
    let _ = stream.write((text::json(reply) + "\n").as_bytes());
}

fn describe(chosen: &Chosen, task: Option<&str>) -> RunStatus {
    let names = |is_wanted: fn(&Policy) -> bool| {
        let wanted = chosen.policies.iter().filter(|policy| is_wanted(policy));
        wanted.map(|policy| policy.name.clone()).collect()
    };
    RunStatus {
        run: model::run_name(chosen.run),
        engine: chosen.name,
        enforced: names(|policy| policy.mode == Mode::Enforce),
        audited: names(|policy| policy.mode == Mode::Audit),
        with_exclusions: names(|policy| !policy.exclude.is_empty()),
        task: task.map(Into::into),
        workload: None,
    }
}
