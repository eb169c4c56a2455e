//! Turns what an engine saw into an event.

use std::time::SystemTime;

use guard_common::{record::flag, subject::Marks, verdict::Kind};

use super::{
    RunEvent,
    model::{self, Action, Event, LimitKind},
    names::Names,
};
use crate::policy::model::Policy;

/// One open or read that reached a limit.
pub struct Sighting {
    pub time: SystemTime,
    pub policy_id: u32,
    pub rule_id: u32,
    /// The decision's [`flag`]s and [`Kind`].
    pub flags: u32,
    pub limit: u64,
    pub bytes: u64,
    /// Where the file conventionally lives.
    pub path: String,
    pub reader: Reader,
}

pub struct Reader {
    pub pid: Option<u32>,
    pub uid: Option<u32>,
    pub comm: Option<String>,
    pub exe: Option<String>,
    pub cgroup: String,
    pub task: Option<String>,
    pub marks: Marks,
}

pub struct Describer {
    names: Names,
    node: String,
}

impl Describer {
    pub fn new() -> Self {
        let host = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        Self {
            names: Names::default(),
            node: std::env::var("NODE_NAME").unwrap_or(host),
        }
    }

    pub fn learn(&mut self, policies: &[Policy]) {
        self.names.learn(policies);
    }

    pub fn describe(&self, sighting: Sighting) -> RunEvent {
        let Sighting { flags, reader, .. } = sighting;
        let limit_kind = match Kind::from_bits(flags) {
            Kind::Deny => None,
            _ if flags & flag::TABLE_FULL != 0 => Some(LimitKind::TableFull),
            Kind::Bytes => Some(LimitKind::Bytes),
            Kind::Sequential => Some(LimitKind::Sequential),
            Kind::Retained => Some(LimitKind::Retained),
        };
        let is_metered = limit_kind.is_some_and(|kind| kind != LimitKind::TableFull);
        // A sighting may be older than this process, and name a rule that is gone.
        let (policy, rule) = self
            .names
            .find(sighting.policy_id, sighting.rule_id)
            .unzip();
        let event = Event {
            time: model::timestamp(sighting.time),
            action: if limit_kind.is_some() {
                Action::Cap
            } else {
                Action::Deny
            },
            enforced: Some(flags & flag::ENFORCED != 0),
            policy: policy.map(|policy| policy.name.clone()),
            rule: rule.map(|rule| rule.name.clone()),
            path: Some(sighting.path),
            own: (flags & flag::OWN != 0).then_some(true),
            pid: reader.pid,
            uid: reader.uid,
            comm: reader.comm,
            exe: reader.exe,
            bytes: is_metered.then_some(sighting.bytes),
            limit: is_metered.then_some(sighting.limit),
            limit_kind,
            count: Some(1),
            node: Some(self.node.clone()),
            workload: policy.map(|policy| {
                policy
                    .workload(&reader.marks)
                    .unwrap_or_else(|| reader.cgroup.clone())
            }),
            cgroup: Some(reader.cgroup),
            task: reader.task,
            message: rule.and_then(|rule| rule.message.clone()),
            ..Event::default()
        };
        RunEvent {
            event,
            run: reader.marks.run,
        }
    }
}
