//! Turns what an engine saw into an event.

use std::{mem, time::SystemTime};

use guard_common::{
    limits::{
        stream::Measurement,
        usage::{AUTO, Kind, WHOLE},
    },
    matcher::{flag, marks::Marks},
};
use guard_linux::host;
use guard_policy::{
    model::{Mode, ProcessRule},
    name_table::{NameTable, PolicyNames},
    share,
};

use crate::{
    RunEvent, model,
    model::{Event, EventAction, LimitKind, Resource, TableKind},
};

/// One open or read that reached a limit, or one thread that did not fit in the kernel table.
pub struct RawEvent {
    pub time: SystemTime,
    pub policy_id: u32,
    pub rule_id: u32,
    /// The decision's [`flag`]s and [`Kind`].
    pub flags: u32,
    pub limit: u64,
    pub bytes: u64,
    /// All zeros, unless the limit is on the harm that a stream does.
    pub measurement: Measurement,
    /// Where the file conventionally lives.
    pub path: String,
    pub reader: ReaderInfo,
}

pub struct ReaderInfo {
    pub pid: Option<u32>,
    pub uid: Option<u32>,
    pub comm: Option<String>,
    pub exe: Option<String>,
    pub cwd: Option<String>,
    pub cgroup: String,
    pub task: Option<String>,
    pub marks: Marks,
    /// The run in its marks, or else the run of its cgroup.
    pub run: u64,
}

pub struct Describer {
    /// For the policies in force, and for those before the last reload, whose events may still arrive.
    names: [NameTable; 2],
    node: String,
}

impl Default for Describer {
    fn default() -> Self {
        Self {
            names: Default::default(),
            node: host::node_name(),
        }
    }
}

impl Describer {
    pub fn set_names(&mut self, names: NameTable) {
        self.names[1] = mem::replace(&mut self.names[0], names);
    }

    pub fn describe(&self, raw: RawEvent) -> RunEvent {
        let RawEvent { flags, reader, .. } = raw;
        let kind = Kind::from_bits(flags);
        let limit_kind = LimitKind::of(kind).map(|kind| match flags & flag::TABLE_FULL {
            0 => kind,
            _ => LimitKind::TableFull,
        });
        let is_metered = limit_kind.is_some_and(|kind| kind != LimitKind::TableFull);
        // A raw event may be older than this process, and name a rule that is gone.
        let policy = self.names.iter().find_map(|it| it.with_id(raw.policy_id));
        let rule = (self.names.iter()).find_map(|it| it.rule(raw.policy_id, raw.rule_id));
        let is_thread = flags & flag::THREAD != 0;
        let table = match limit_kind {
            Some(LimitKind::TableFull) if is_thread => Some(TableKind::Threads),
            Some(LimitKind::TableFull) => Some(TableKind::Files),
            _ => None,
        };
        let mut event = Event {
            time: model::timestamp(raw.time),
            action: limit_kind.map_or(EventAction::Deny, |_| EventAction::Cap),
            enforced: Some(flags & flag::ENFORCED != 0),
            rule: rule.map(|rule| rule.name.clone()),
            path: (!is_thread).then_some(raw.path),
            own: (flags & flag::OWN != 0).then_some(true),
            bytes: is_metered.then_some(raw.bytes),
            limit: is_metered.then_some(raw.limit),
            limit_kind,
            killed: (flags & flag::KILL != 0).then_some(true),
            table,
            message: match table {
                Some(table) => Some(table.advice().to_owned()),
                None => rule.and_then(|rule| rule.message.clone()),
            },
            ..self.about(&reader, policy)
        };
        if is_metered {
            add_measurement(&mut event, kind, raw.limit, &raw.measurement);
        }
        RunEvent {
            event,
            run: reader.run,
            outer: reader.marks.outer,
            quiet: flags & flag::QUIET != 0,
        }
    }

    /// The caller adds the time, and what was seen. `policy` is an index in the table in force.
    pub fn describe_process(
        &self,
        policy: u32,
        rule: &ProcessRule,
        process: &ReaderInfo,
    ) -> RunEvent {
        let event = Event {
            action: match rule.condition.is_notice() {
                true => EventAction::Notice,
                false => EventAction::Deny,
            },
            enforced: Some(rule.mode == Mode::Enforce),
            rule: Some(rule.condition.name().into()),
            condition: Some(rule.condition),
            message: rule.message.clone(),
            ..self.about(process, self.names[0].at(policy))
        };
        RunEvent {
            run: process.run,
            ..event.into()
        }
    }

    /// The fields that say who it was, and where.
    fn about(&self, reader: &ReaderInfo, policy: Option<&PolicyNames>) -> Event {
        let workload = |policy: &PolicyNames| {
            (policy.workload(&reader.marks, reader.uid)).unwrap_or_else(|| reader.cgroup.clone())
        };
        Event {
            policy: policy.map(|policy| policy.name.clone()),
            pid: reader.pid,
            uid: reader.uid,
            comm: reader.comm.clone(),
            exe: reader.exe.clone(),
            cwd: reader.cwd.clone(),
            run: Some(model::run_name(reader.run)),
            count: Some(1),
            node: Some(self.node.clone()),
            workload: policy.map(workload),
            cgroup: Some(reader.cgroup.clone()),
            task: reader.task.clone(),
            ..Event::default()
        }
    }
}

/// Says what was running out, and how fast.
fn add_measurement(event: &mut Event, kind: Kind, limit: u64, measurement: &Measurement) {
    event.rate = Some(measurement.rate).filter(|&rate| rate != 0);
    event.resource = match kind {
        Kind::Memory => Some(Resource::Memory),
        Kind::Disk => Some(Resource::Disk),
        _ => return,
    };
    event.share = Some(share::per_cent(limit));
    // There is no measurement if the cap tripped before this guard took over from another.
    event.room = Some(measurement.room).filter(|&room| room != 0);
    event.left = event.room.and(Some(measurement.left));
    event.limit = event.room.map(|room| match limit {
        AUTO => room - measurement.left.min(room),
        _ => room / WHOLE * limit,
    });
    event.place = guard_text::decode_c_str(&measurement.place);
}
