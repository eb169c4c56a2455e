//! The messages of the guard's control socket and of each run's socket: one JSON value a line.
//!
//! On the guard's socket, a client must open with `Hello`. A field may be added at any time, and so
//! may a request that a client can do without. A new kind of reply or event needs a new version.

use std::sync::Arc;

use guard_error::Failure;
use guard_events::{digest::Digest, model::Event};
use guard_policy::{explain::RuleExplanation, pseudo_file::PseudoFile};
use serde::{Deserialize, Serialize};

use crate::{
    runs::{RunList, RunStatus},
    status::{Status, StatusTarget},
    ticket::TicketNumber,
};

pub const VERSION: u32 = 2;
pub const MAX_REQUEST_BYTES: u64 = 4096;
/// How many events are kept to answer [`Request::Recent`].
pub const MAX_RECENT: usize = 256;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    Hello {
        version: u32,
    },
    Status(Option<StatusTarget>),
    /// Answered with the latest events and `End`.
    Recent,
    /// Answered with `End`, and then with events as they happen.
    Follow,
    /// Opens an `exec` run, whose events follow.
    Tag(TagRequest),
    /// Resumes a run that an earlier guard opened. Answered with the run's events so far and `End`,
    /// and then with new ones as they happen.
    Rejoin {
        run: u64,
        task: Option<String>,
        /// Asks for the process rules of this tag.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tag: Option<String>,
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
    /// Answered with a ticket that marks nothing. Presenting it shows the guard which run the
    /// client is in.
    Ticket,
    /// Takes the refusals in the client's run since this was last asked. The guard needs a `Ticket`
    /// presented first.
    #[serde(rename = "untold")]
    Unreported,
    /// As `Recent`, for the run that a `Ticket` has shown the client to be in.
    RecentOfOwnRun,
    Runs,
    /// Explains a file under the policies that select a process, or else under all.
    Explain {
        file: PseudoFile,
        pid: Option<u32>,
    },
    /// This and the rest are for a run's own socket. Answered with `Processes`.
    Processes,
    /// This process of the run is an agent. Answered with `End`.
    Agent(u32),
    /// The keeper of a nested run offers to enforce this run's policies. Answered with `Policies`,
    /// which it must enforce for as long as it stays connected, or with `End` if there is no need.
    TakeOver,
    /// A nested run begins, and will write its events to the file with this device and inode. Answered with `End`.
    Nest {
        run: u64,
        stderr: Option<(u64, u64)>,
    },
    /// An event of a nested run, which this run's engine has not seen.
    #[serde(rename = "tell")]
    NestedEvent(Box<Event>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TagRequest {
    pub tag: String,
    pub audit: bool,
    pub task: Option<String>,
    /// The guard is to send the tag's process rules as `Policies`, now and after each change.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wants_process_rules: bool,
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
    #[serde(rename = "untold")]
    Unreported(Digest),
    Runs(RunList),
    /// Sent first on a run's socket, without a request.
    Run(RunStatus),
    /// `None` when no policy selects the process.
    Outcomes(Option<Vec<RuleExplanation>>),
    /// `None` when the run's processes are just the keeper's descendants.
    Processes(Option<Vec<u32>>),
    /// As JSON documents, which every release can read.
    Policies(Vec<String>),
    End,
    Failed(Failure),
}

/// The answer to `Tag`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    /// 0 from a guard that does not know `Rejoin`.
    #[serde(default)]
    pub run: u64,
    pub ticket: TicketNumber,
    pub needs_no_new_privs: bool,
    /// False when the guard is paused, or only audits the tag.
    pub enforced: bool,
    pub paused: bool,
    pub persistent: bool,
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};

    use super::*;

    fn assert_round_trip<T: Serialize + DeserializeOwned>(wire: Value) {
        let message: T = serde_json::from_value(wire.clone()).unwrap();
        assert_eq!(serde_json::to_value(message).unwrap(), wire);
    }

    #[test]
    fn messages_keep_their_names_on_the_wire() {
        assert_round_trip::<Request>(json!("untold"));
        assert_round_trip::<Request>(json!({"tell": {"action": "cap"}}));
        assert_round_trip::<Reply>(json!({"untold": {"rules": [], "others": 0}}));
        assert_round_trip::<Reply>(json!({"runs": {
            "runs": [], "verified": true, "policies": [], "policyFolder": ["/p", [1, 2]],
        }}));
    }
}
