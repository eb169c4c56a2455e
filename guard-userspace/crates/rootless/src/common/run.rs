//! One `exec`: its policies, and what they say about a reader and a file.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex},
    time::SystemTime,
};

use anyhow::Result;
use guard_common::{
    abi::record::{NAME_BYTES, flag},
    limits::{
        decision::{Blocking, Decision},
        stream::Gauge,
        verdict,
        verdict::{Kind, Usage},
        walk::Walk,
    },
    matcher::{
        gather::Gathered,
        identity::Root,
        names::PROBE_KEY,
        subject::{Marks, Selection, Subject},
        table::{Table, header},
    },
};
use guard_engine::Scope;
use guard_events::{
    Describer, Reader, RunEvent, Sighting, model,
    model::{Event, Gap},
};
use guard_linux::thread::Thread;
use guard_policy::{
    devices::Inventory,
    model::{Mode, Program},
    tables,
    tables::{Compiled, Options},
};
use guard_resolve::{Target, selectors};

use super::{Repeats, journal::Journal, lock};

pub struct Run {
    compiled: Compiled,
    selections: HashMap<u64, Selection>,
    marks: Marks,
    describer: Describer,
    /// By the name of their files.
    walks: Mutex<HashMap<Vec<u8>, Arc<Mutex<Walk>>>>,
    pub journal: Journal,
    pub repeats: Repeats,
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.marks == other.marks
    }
}

/// A run whose policies deny or cap a file, for one reader.
#[derive(PartialEq)]
pub struct Interest {
    pub run: Arc<Run>,
    pub ruling: u32,
    subject: Subject,
    reader: Thread,
}

impl Run {
    pub fn new(scope: Scope, id: u64) -> io::Result<Self> {
        Self::with_marks(scope.compiled, selectors::of_run(&scope.tag, false, id))
    }

    /// The run of a process that proves an engine.
    pub fn of_probe() -> Result<Self> {
        let mut marks = Marks::default();
        marks.facts[0] = PROBE_KEY;
        Ok(Self::with_marks(
            tables::compile(&[], &Options::default())?,
            marks,
        )?)
    }

    fn with_marks(compiled: Compiled, marks: Marks) -> io::Result<Self> {
        let mut describer = Describer::new();
        describer.learn(selectors::catalog(&compiled));
        Ok(Self {
            selections: compiled.selections_with(selectors::programs(&compiled)),
            compiled,
            marks,
            describer,
            walks: Mutex::default(),
            journal: Journal::new()?,
            repeats: Repeats::default(),
        })
    }

    pub fn table(&self) -> &[u64] {
        &self.compiled.words
    }

    pub fn devices(&self) -> &Inventory {
        &self.compiled.devices
    }

    pub fn walk(&self, name: &[u8]) -> Arc<Mutex<Walk>> {
        Arc::clone(lock(&self.walks).entry(name.to_vec()).or_default())
    }

    /// Whether its policies have this kind of selector, one of the `SELECTS_*` bits.
    pub fn selects(&self, kind: u64) -> bool {
        self.table().word(header::SELECTS) & kind != 0
    }

    pub fn enforces(&self) -> bool {
        (self.compiled.loaded()).any(|(_, it)| it.mode == Mode::Enforce)
    }

    /// The keys of its selectors.
    pub fn selectors(&self) -> impl Iterator<Item = u64> {
        self.selections.keys().copied()
    }

    pub fn may_match(&self, root: Root, bit: u8) -> bool {
        self.table().may_match(root as u32, bit)
    }

    /// Whether it has a rule for the file, for some reader and some way of opening it.
    pub fn may_rule(&self, target: &Target) -> bool {
        let rules = |own, blocking| self.compiled.ruling(&target.identity, own, blocking) != 0;
        (Blocking::ALL.into_iter()).any(|it| rules(true, it) || rules(false, it))
    }

    /// `executables` are the keys of the programs that `reader` has run, and `is_own`
    /// says whether the file is in its own `/proc` folder, or is its terminal.
    pub fn interest(
        self: &Arc<Self>,
        target: &Target,
        reader: Thread,
        executables: &[u64],
        blocking: Blocking,
        is_own: impl FnOnce() -> bool,
    ) -> Option<Interest> {
        let [own, other] =
            [true, false].map(|own| self.compiled.ruling(&target.identity, own, blocking));
        let is_own = own != other && is_own();
        let ruling = Some(if is_own { own } else { other }).filter(|&ruling| ruling != 0)?;
        let mut gathered = Gathered::default();
        gathered.add_marks(self.marks.facts, |key| self.selections.get(&key));
        for selection in executables
            .iter()
            .filter_map(|key| self.selections.get(key))
        {
            gathered.add(selection);
        }
        if self.selects(header::SELECTS_CGROUPS)
            && let Some(cgroup) = reader.cgroup("")
        {
            gathered.add(&self.compiled.cgroup_selection(&cgroup));
        }
        let subject = *gathered.settle(self.table(), false)?;
        verdict::is_watched(self.table(), ruling, &subject.selected).then(|| Interest {
            run: Arc::clone(self),
            ruling,
            subject,
            reader,
        })
    }

    /// Says that the engine itself, and no rule, has refused something to a caller.
    pub fn describe_withheld(&self, what: Gap, caller: Thread) -> RunEvent {
        let event = Event {
            pid: caller.process().ok(),
            uid: caller.user().ok(),
            comm: caller.comm(),
            exe: caller.exe(),
            run: Some(model::run_name(self.marks.run)),
            ..Event::withheld(what)
        };
        event.into()
    }

    pub fn describe(
        &self,
        decision: Decision,
        target: &Target,
        (bytes, gauge): (u64, Gauge),
        reader: Thread,
        innermost: &Self,
    ) -> RunEvent {
        let (finding, table) = (decision.finding(), self.table());
        let status = reader.status().ok();
        let id = |name| status.as_ref()?.first(name).ok();
        let policy = self.compiled.policies.get(finding.policy as usize);
        self.describer.describe(Sighting {
            time: SystemTime::now(),
            policy_id: finding.policy_id(table),
            rule_id: finding.rule_id(table),
            flags: decision.flags(table) | if target.own { flag::OWN } else { 0 },
            limit: finding.limit(table),
            bytes,
            gauge,
            path: target.file.to_string(),
            reader: Reader {
                pid: id("Tgid"),
                uid: id("Uid"),
                comm: reader.comm(),
                exe: reader.exe(),
                cgroup: reader
                    .cgroup("")
                    .map_or_else(|| "/".into(), |path| guard_text::decode(&path)),
                task: policy.and_then(|policy| variable(reader, policy.task_env.as_ref()?)),
                marks: self.marks,
                run: innermost.marks.run,
            },
        })
    }
}

impl Table for Interest {
    fn word(&self, offset: u32) -> u64 {
        self.run.table().word(offset)
    }

    fn readers_program(&self) -> u32 {
        let name = self.reader.read_own("comm").unwrap_or_default();
        Program::new(name.strip_suffix(b"\n").unwrap_or_default()).flags()
    }
}

impl Interest {
    pub fn decide(&self, usage: Usage) -> Option<Decision> {
        Decision::of(self, self.ruling, &self.subject, Some(usage))
    }

    /// One of the lowest limits in the ruling's [`annex`](guard_common::matcher::table::annex).
    pub fn lowest(&self, field: u32) -> u64 {
        self.run.table().lowest(self.ruling, field)
    }

    /// Whether reading could reach a limit, beyond a denial that was met at the open.
    pub fn has_cap(&self) -> bool {
        let strictest = self.decide(Usage::EXHAUSTED);
        strictest.is_some_and(|decision| decision.finding().kind(self.run.table()) != Kind::Deny)
    }
}

fn variable(reader: Thread, name: &str) -> Option<String> {
    let environment = reader.read("environ").ok()?;
    let mut variables = environment.split(|&byte| byte == 0);
    let value = variables
        .find_map(|variable| variable.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    (!value.is_empty()).then(|| guard_text::decode(&value[..value.len().min(NAME_BYTES - 1)]))
}
