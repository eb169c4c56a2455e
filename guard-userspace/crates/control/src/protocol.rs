//! What is said on the control socket: one JSON value a line.
//!
//! A client opens with `Hello`, and both ends then keep to the lower of their versions.
//! Version 1 had no `Hello`: its clients just ask, and its guards hang up on one. A field
//! may be added at any time, but a new kind of request, reply or event needs a new version.

use std::sync::Arc;

use guard_error::Failure;
use guard_events::{
    digest::Digest,
    model::{Event, LimitKind},
};
use guard_policy::{explain::Outcome, pseudo_file::PseudoFile};
use serde::{Deserialize, Serialize};

use crate::{
    runs::{RunStatus, Runs},
    status::{Status, Target},
    ticket::TicketNumber,
};

pub const VERSION: u32 = 2;
pub const MAX_REQUEST_BYTES: u64 = 4096;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    Hello {
        version: u32,
    },
    Status(Option<Target>),
    /// Answered with the latest events and `End`.
    Recent,
    /// Answered with `End`, and then with events as they happen.
    Follow,
    /// Opens an `exec` run, whose events follow.
    Tag(TagRequest),
    /// Takes up a run that an earlier guard opened. Answered with its events so far and `End`, and then as `Tag` is.
    Rejoin {
        run: u64,
        task: Option<String>,
    },
    /// The run's ticket has been presented. Answered with `End` if that worked.
    Confirm,
    /// Answered with the run's remaining events and `End`.
    Flush,
    /// As `Recent` or `Follow`, for one run and those nested in it.
    EventsOf {
        run: u64,
        follow: bool,
    },
    /// Answered with a ticket that marks nobody, and shows the guard which run its bearer is in.
    Ticket,
    /// The refusals of the caller's run since it last asked. The guard needs a `Ticket` presented first.
    Untold,
    Runs,
    /// Under the policies that select a process, or else under all.
    Explain {
        file: PseudoFile,
        pid: Option<u32>,
    },
    /// This and the next three are for a run's own socket. Answered with `Processes`.
    Processes,
    /// The keeper of a nested run offers to enforce this run's policies. Answered with
    /// `Policies` if it is to, for as long as it stays connected, and else with `End`.
    TakeOver,
    /// A nested run begins, and will write its events to the file with this device and inode. Answered with `End`.
    Nest {
        run: u64,
        stderr: Option<(u64, u64)>,
    },
    /// An event of a nested run, of which this run's engine knows nothing.
    Tell(Box<Event>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TagRequest {
    pub tag: String,
    pub audit: bool,
    pub task: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reply {
    Hello {
        version: u32,
    },
    Status(Box<Status>),
    Grant(Grant),
    Event(Arc<Event>),
    Ticket(TicketNumber),
    Untold(Digest),
    Runs(Runs),
    /// The greeting on a run's socket.
    Run(RunStatus),
    /// `None` when no policy selects the process.
    Outcomes(Option<Vec<Outcome>>),
    /// `None` when they are the keeper's descendants.
    Processes(Option<Vec<u32>>),
    /// As documents, which every version can read.
    Policies(Vec<String>),
    End,
    Failed(Failure),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    #[serde(default)]
    pub run: u64,
    pub ticket: TicketNumber,
    pub needs_no_new_privs: bool,
    /// False when the guard is paused, or only audits the tag.
    pub enforced: bool,
    #[serde(default)]
    pub paused: bool,
    pub persistent: bool,
}

impl Reply {
    /// The same, as far as a client of version 1 can parse it.
    pub fn for_version_1(self) -> Option<Self> {
        use LimitKind::{Bytes, Retained, Sequential, TableFull};

        let Self::Event(event) = self else {
            return Some(self);
        };
        let mut event = Arc::unwrap_or_clone(event);
        (event.limit_kind)
            .take_if(|kind| !matches!(kind, Bytes | Sequential | Retained | TableFull));
        (!event.action.is_switch()).then(|| Self::Event(event.into()))
    }
}
