//! An event, as it is written to and read from a log.

use std::time::SystemTime;

use guard_common::{abi::share::SharedTable, limits::verdict::Kind};
use guard_linux::host;
use serde::{Deserialize, Serialize};

/// One line of the log. A field that does not apply is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Event {
    /// RFC 3339, in UTC, to the millisecond.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub time: String,
    pub action: Action,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enforced: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// Where the file conventionally lives, however it was reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Present and true when the file is in the reader's own `/proc` folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comm: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exe: Option<String>,
    /// Bytes delivered through the open file; on a folded line, the most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit_kind: Option<LimitKind>,
    /// For a limit that is a share: that, in per cent, with 100 for `auto`. `limit` has what it came to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
    /// With `share`, what was running out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<Resource>,
    /// The cgroup whose limit was nearest, or the file that was being written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
    /// How many bytes of it would be free but for the streams, and how many were at the last measurement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub room: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left: Option<u64>,
    /// How many bytes were being used up, or discarded, each second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<u64>,
    /// Present and true when the reader was sent `SIGKILL`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub killed: Option<bool>,
    /// With `tableFull`, the table in which the run had used up its share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<Table>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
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
    pub container: Option<Container>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Pod>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Gap>,
    /// How many calls an `unseen` line stands for. They are no refusals, so it has no `count`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<u64>,
    /// When a pause ends by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    /// The rule's `message`, or the `reason` in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Action {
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
}

impl Action {
    /// Whether it is about the guard, and not about any reader.
    pub fn is_switch(self) -> bool {
        matches!(self, Self::Pause | Self::Resume)
    }
}

/// Why an engine without eBPF could not watch a call or stop it; or, with `deny`, what it has refused for that reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Gap {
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

impl Gap {
    /// What has been refused, if this is no gap but the price of having none.
    pub fn withheld(self) -> Option<&'static str> {
        match self {
            Self::IoUring => Some("io_uring"),
            Self::Listener => Some("a seccomp listener"),
            _ => None,
        }
    }

    fn in_words(self) -> &'static str {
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
    /// The run had no room left in a table, so a capped file or a thread was refused outright.
    #[serde(rename = "tableFull")]
    TableFull,
}

impl LimitKind {
    const OF_POLICIES: [(Self, Kind); 7] = [
        (Self::Bytes, Kind::Bytes),
        (Self::Sequential, Kind::Sequential),
        (Self::Retained, Kind::Retained),
        (Self::Walked, Kind::Walked),
        (Self::Memory, Kind::Memory),
        (Self::Disk, Kind::Disk),
        (Self::Discarded, Kind::Discarded),
    ];

    /// `None` for a denial.
    pub fn of(kind: Kind) -> Option<Self> {
        Self::OF_POLICIES
            .iter()
            .find(|it| it.1 == kind)
            .map(|it| it.0)
    }

    /// `None` for `tableFull`, which no policy sets.
    pub fn kind(self) -> Option<Kind> {
        Self::OF_POLICIES
            .iter()
            .find(|it| it.0 == self)
            .map(|it| it.1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Resource {
    Memory,
    Disk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Table {
    Threads,
    Files,
}

impl Table {
    pub fn name(self) -> &'static str {
        SharedTable::from(self).name()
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

impl From<Table> for SharedTable {
    fn from(table: Table) -> Self {
        match table {
            Table::Threads => Self::Threads,
            Table::Files => Self::Files,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Container {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Event {
    pub fn lost(count: u64) -> Self {
        Self {
            time: timestamp(SystemTime::now()),
            action: Action::Lost,
            count: Some(count),
            ..Self::default()
        }
    }

    pub fn unseen(reason: Gap, calls: u64) -> Self {
        Self {
            time: timestamp(SystemTime::now()),
            action: Action::Unseen,
            reason: Some(reason),
            calls: Some(calls),
            message: Some(reason.in_words().to_owned()),
            ..Self::default()
        }
    }

    pub fn withheld(what: Gap) -> Self {
        Self {
            action: Action::Deny,
            enforced: Some(true),
            count: Some(1),
            calls: None,
            ..Self::unseen(what, 0)
        }
    }

    pub fn switch(action: Action, until: Option<SystemTime>) -> Self {
        Self {
            time: timestamp(SystemTime::now()),
            action,
            node: Some(host::node_name()),
            until: until.map(timestamp),
            ..Self::default()
        }
    }

    /// Turns an audited cap into the line that is written when its file is closed.
    pub fn make_total(&mut self, bytes: u64) {
        self.time = timestamp(SystemTime::now());
        (self.action, self.bytes) = (Action::Total, Some(bytes));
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
        let listed: BTreeSet<_> = (include_str!("../../../../docs/events.md").lines())
            .filter_map(|line| line.strip_prefix("| `")?.split_once("` |"))
            .flat_map(|(names, _)| names.split("`, `"))
            .collect();
        assert_eq!(listed, fields.keys().map(String::as_str).collect());
    }
}
