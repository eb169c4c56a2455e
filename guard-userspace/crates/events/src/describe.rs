//! Turns what an engine saw into an event.

use std::{mem, time::SystemTime};

use guard_common::{
    abi::record::flag,
    limits::{
        stream::Gauge,
        verdict::{AUTO, Kind, WHOLE},
    },
    matcher::subject::Marks,
};
use guard_linux::host;
use guard_policy::{catalog::Catalog, share};

use crate::{
    RunEvent, model,
    model::{Action, Event, LimitKind, Resource, Table},
};

/// One open or read that reached a limit, or one thread for which there was no room.
pub struct Sighting {
    pub time: SystemTime,
    pub policy_id: u32,
    pub rule_id: u32,
    /// The decision's [`flag`]s and [`Kind`].
    pub flags: u32,
    pub limit: u64,
    pub bytes: u64,
    /// For a limit by harm, the measurement behind it; else zeros.
    pub gauge: Gauge,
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
    /// That of its marks, or else of its cgroup.
    pub run: u64,
}

pub struct Describer {
    /// The policies in force, and those before them, whose sightings may still arrive.
    catalogs: [Catalog; 2],
    node: String,
}

impl Describer {
    pub fn new() -> Self {
        Self {
            catalogs: Default::default(),
            node: host::node_name(),
        }
    }

    pub fn learn(&mut self, catalog: Catalog) {
        self.catalogs[1] = mem::replace(&mut self.catalogs[0], catalog);
    }

    pub fn describe(&self, sighting: Sighting) -> RunEvent {
        let Sighting { flags, reader, .. } = sighting;
        let kind = Kind::from_bits(flags);
        let limit_kind = LimitKind::of(kind).map(|kind| match flags & flag::TABLE_FULL {
            0 => kind,
            _ => LimitKind::TableFull,
        });
        let is_metered = limit_kind.is_some_and(|kind| kind != LimitKind::TableFull);
        // A sighting may be older than this process, and name a rule that is gone.
        let (policy_id, catalogs) = (sighting.policy_id, || self.catalogs.iter());
        let policy = catalogs().find_map(|catalog| catalog.with_id(policy_id));
        let rule = catalogs().find_map(|catalog| catalog.rule(policy_id, sighting.rule_id));
        let is_thread = flags & flag::THREAD != 0;
        let table = (limit_kind == Some(LimitKind::TableFull)).then_some(if is_thread {
            Table::Threads
        } else {
            Table::Files
        });
        let mut event = Event {
            time: model::timestamp(sighting.time),
            action: if limit_kind.is_some() {
                Action::Cap
            } else {
                Action::Deny
            },
            enforced: Some(flags & flag::ENFORCED != 0),
            policy: policy.map(|policy| policy.name.clone()),
            rule: rule.map(|rule| rule.name.clone()),
            path: (!is_thread).then_some(sighting.path),
            own: (flags & flag::OWN != 0).then_some(true),
            pid: reader.pid,
            uid: reader.uid,
            comm: reader.comm,
            exe: reader.exe,
            bytes: is_metered.then_some(sighting.bytes),
            limit: is_metered.then_some(sighting.limit),
            limit_kind,
            killed: (flags & flag::KILL != 0).then_some(true),
            table,
            run: Some(model::run_name(reader.run)),
            count: Some(1),
            node: Some(self.node.clone()),
            workload: policy.map(|policy| {
                policy
                    .workload(&reader.marks, reader.uid)
                    .unwrap_or_else(|| reader.cgroup.clone())
            }),
            cgroup: Some(reader.cgroup),
            task: reader.task,
            message: match table {
                Some(table) => Some(table.advice().to_owned()),
                None => rule.and_then(|rule| rule.message.clone()),
            },
            ..Event::default()
        };
        if is_metered {
            add_harm(&mut event, kind, sighting.limit, &sighting.gauge);
        }
        RunEvent {
            event,
            run: reader.run,
            outer: reader.marks.outer,
            quiet: flags & flag::QUIET != 0,
        }
    }
}

/// Says what was running out, and how fast.
fn add_harm(event: &mut Event, kind: Kind, limit: u64, gauge: &Gauge) {
    event.rate = Some(gauge.rate).filter(|&rate| rate != 0);
    event.resource = match kind {
        Kind::Memory => Some(Resource::Memory),
        Kind::Disk => Some(Resource::Disk),
        _ => return,
    };
    event.share = Some(share::per_cent(limit));
    // A guard that has just taken over has no gauge for a trip that it inherits.
    event.room = Some(gauge.room).filter(|&room| room != 0);
    event.left = event.room.and(Some(gauge.left));
    event.limit = event.room.map(|room| match limit {
        AUTO => room - gauge.left.min(room),
        _ => room / WHOLE * limit,
    });
    event.place = guard_text::terminated(&gauge.place);
}
