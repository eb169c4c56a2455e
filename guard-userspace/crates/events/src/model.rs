//! An event, as it is written to and read from a log.

use std::time::SystemTime;

use guard_common::{abi::quota::QuotaTable, limits::usage::Kind};
use guard_linux::host;
use guard_policy::model::Condition;
use serde::{Deserialize, Serialize};

/// One line of the log. `action` says which kind it is, and a field that does not apply is left out.
///
/// The order of the fields is that of the JSON keys. Logs of earlier releases must stay readable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Event {
    /// RFC 3339, in UTC, to the millisecond.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub time: String,
    pub action: EventAction,

    // The decision: `deny`, `cap` and `total`. An `unseen` event may have `path`.
    /// False in audit mode and during a pause: the read went through.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enforced: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// For a process rule: its name again, since a rule for files may have any name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition: Option<Condition>,
    /// Where the file conventionally lives, however it was reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Present and true when the file is in the reader's own `/proc` directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own: Option<bool>,

    // The reader: `deny`, `cap` and `total`. An `unseen` event may have `pid` and `comm`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comm: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exe: Option<String>,
    /// Its working directory. The eBPF programs do not record that, so `exec` gives its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,

    // The limit: `cap` and `total`. With `tableFull`, only `limit_kind`.
    /// Bytes delivered through the open file. A folded line has the largest value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit_kind: Option<LimitKind>,

    // The measurement: `cap` and `total`, for a limit on the harm that a stream does.
    /// The rule's limit in per cent, with 100 for `auto`. `limit` has it in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
    /// What was running out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<Resource>,
    /// The cgroup whose limit was nearest, or the file that was being written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
    /// How many bytes of the resource would be free without the streams.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub room: Option<u64>,
    /// How many were free at the last measurement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left: Option<u64>,
    /// How many bytes were being used up, or discarded, each second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<u64>,

    // What a process rule saw. `out-of-memory` has `bytes` and the measurement instead.
    /// How long the wait, the walk or the failing writes had lasted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<u64>,
    /// What could have ended a wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writer: Option<Writer>,
    /// The name of the other process: that writer, a broken pipe's writer, or the agent that was
    /// collecting the output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
    /// The symlink by which a walk left its tree.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
    /// Present and true when a notice is of something that has yet to end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ongoing: Option<bool>,

    // The outcome: `deny` and `cap`. A `lost` event has `count`, and a `total` never does.
    /// Present and true when the reader was sent `SIGKILL`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub killed: Option<bool>,
    /// With `tableFull`, the kernel table in which the run had used up its quota.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<TableKind>,
    /// How many refusals the line stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,

    // Where: `deny`, `cap` and `total`. `pause` and `resume` have `node`, and `lost` may have `run`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<ContainerInfo>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodInfo>,

    // `unseen`. A refusal also has `reason` when the engine refused a feature, or had to kill.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<UnseenReason>,
    /// How many calls the line stands for. They are not refusals, so it has no `count`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<u64>,

    /// For `pause`: when it ends by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    /// For `deny`, `cap` and `unseen`: the rule's advice, or the `reason` in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum EventAction {
    #[default]
    Deny,
    Cap,
    /// A file that passed its cap in audit mode was closed.
    Total,
    /// Refusals whose details were dropped.
    Lost,
    /// Calls that went ahead unwatched.
    Unseen,
    Pause,
    Resume,
    /// A process rule has something to tell the model. Nothing was refused.
    Notice,
}

impl EventAction {
    /// These are about the guard itself, and not about any reader.
    pub fn is_pause_or_resume(self) -> bool {
        matches!(self, Self::Pause | Self::Resume)
    }
}

/// Why an engine without eBPF could not watch or stop a call. The last two come with `deny`: the
/// seccomp engine refuses those features, because calls would bypass it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum UnseenReason {
    Unreadable,
    Unidentified,
    Confined,
    NoRoom,
    Moved,
    Aio,
    Untraceable,
    IoUring,
    Listener,
}

impl UnseenReason {
    pub fn refused_feature(self) -> Option<&'static str> {
        match self {
            Self::IoUring => Some("io_uring"),
            Self::Listener => Some("a seccomp listener"),
            _ => None,
        }
    }

    fn message(self) -> &'static str {
        match self {
            Self::Unreadable => "the process cannot be inspected, so no rule was applied",
            Self::Unidentified => "there was no telling which file it is, so no rule was applied",
            Self::Confined => {
                "the process is in a sandbox of its own, so the file is capped only late"
            }
            Self::NoRoom => {
                "the process has no descriptor free that can be supervised, so the file is capped only late"
            }
            Self::Moved => {
                "the file is on a descriptor that cannot be supervised, and is capped only late there"
            }
            Self::Aio => "the process uses Linux AIO, whose reads are not capped",
            Self::Untraceable => {
                "the process is past a limit but its reads cannot be failed, so it is ended only if memory runs out"
            }
            Self::IoUring => {
                "The seccomp engine cannot see reads through io_uring, so setting it up fails with ENOSYS. \
                 Most programs then use ordinary calls. One that cannot needs `readguard exec --engine watch`."
            }
            Self::Listener => {
                "A process can have only one seccomp supervisor, and readguard is that one, so a second fails with EBUSY. \
                 A sandbox that needs its own needs `readguard exec --engine watch`."
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum LimitKind {
    #[serde(rename = "maxBytes")]
    Bytes,
    #[serde(rename = "maxSequential")]
    Sequential,
    #[serde(rename = "maxRetained")]
    Retained,
    #[serde(rename = "maxWalked")]
    Walked,
    #[serde(rename = "maxMemoryShare")]
    Memory,
    #[serde(rename = "maxDiskShare")]
    Disk,
    #[serde(rename = "maxDiscarded")]
    Discarded,
    /// The run had used up its quota of a kernel table, so a capped file or a thread was refused outright.
    #[serde(rename = "tableFull")]
    TableFull,
}

impl LimitKind {
    const IN_POLICIES: [(Self, Kind); 7] = [
        (Self::Bytes, Kind::Bytes),
        (Self::Sequential, Kind::Sequential),
        (Self::Retained, Kind::Retained),
        (Self::Walked, Kind::Walked),
        (Self::Memory, Kind::Memory),
        (Self::Disk, Kind::Disk),
        (Self::Discarded, Kind::Discarded),
    ];

    /// `None` for a denial.
    pub(crate) fn of(kind: Kind) -> Option<Self> {
        Some(Self::IN_POLICIES.iter().find(|it| it.1 == kind)?.0)
    }

    /// `None` for `tableFull`, which no policy sets.
    pub(crate) fn kind(self) -> Option<Kind> {
        Some(Self::IN_POLICIES.iter().find(|it| it.0 == self)?.1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Resource {
    Memory,
    Disk,
}

/// What could have written to the FIFO or terminal on which a process waited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Writer {
    /// Nothing had the FIFO's other end open.
    Nobody,
    /// A process had the FIFO open for writing.
    Process,
    /// Whoever holds the far end of the terminal.
    Terminal,
}

/// A kernel table of which each run has a quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum TableKind {
    Threads,
    Files,
}

impl TableKind {
    pub fn name(self) -> &'static str {
        QuotaTable::from(self).name()
    }

    pub fn advice(self) -> &'static str {
        match self {
            Self::Threads => {
                "End the threads and processes that it no longer needs, or raise the guard's --max-threads."
            }
            Self::Files => {
                "Close the descriptors that it no longer needs, or raise the guard's --max-open-files."
            }
        }
    }
}

impl From<TableKind> for QuotaTable {
    fn from(table: TableKind) -> Self {
        match table {
            TableKind::Threads => Self::Threads,
            TableKind::Files => Self::Files,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ContainerInfo {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PodInfo {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Event {
    /// Such a notice is for the model alone. In audit mode it goes to the log instead.
    pub fn is_only_for_model(&self) -> bool {
        self.action == EventAction::Notice && self.enforced == Some(true)
    }

    fn now(action: EventAction) -> Self {
        Self {
            time: timestamp(SystemTime::now()),
            action,
            ..Self::default()
        }
    }

    pub fn lost(count: u64) -> Self {
        Self {
            count: Some(count),
            ..Self::now(EventAction::Lost)
        }
    }

    pub fn unseen(reason: UnseenReason, calls: u64) -> Self {
        Self {
            reason: Some(reason),
            calls: Some(calls),
            message: Some(reason.message().to_owned()),
            ..Self::now(EventAction::Unseen)
        }
    }

    /// A denial by the seccomp engine itself, which no rule decides.
    pub fn feature_refused(feature: UnseenReason) -> Self {
        Self {
            enforced: Some(true),
            count: Some(1),
            reason: Some(feature),
            message: Some(feature.message().to_owned()),
            ..Self::now(EventAction::Deny)
        }
    }

    pub fn pause_or_resume(action: EventAction, until: Option<SystemTime>) -> Self {
        Self {
            node: Some(host::node_name()),
            until: until.map(timestamp),
            ..Self::now(action)
        }
    }

    /// Turns an audited cap into the line that is written when its file is closed.
    pub fn make_total(&mut self, bytes: u64) {
        self.time = timestamp(SystemTime::now());
        (self.action, self.bytes) = (EventAction::Total, Some(bytes));
        (self.count, self.message) = (None, None);
    }
}

pub fn run_name(run: u64) -> String {
    format!("{run:016x}")
}

pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH)).to_string()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use schemars::schema_for;

    use super::*;

    #[test]
    fn the_manual_lists_every_field() {
        let schema = schema_for!(Event);
        let fields = schema.get("properties").unwrap().as_object().unwrap();
        let listed: BTreeSet<_> = (include_str!("../../../../docs/reference/events.md").lines())
            .filter_map(|line| line.strip_prefix("| `")?.split_once("` |"))
            .flat_map(|(names, _)| names.split("`, `"))
            .collect();
        assert_eq!(listed, fields.keys().map(String::as_str).collect());
    }
}
