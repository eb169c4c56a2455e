//! A run's compiled policies: which of their rules apply to a reader and a file, and the event
//! for a decision. A run is one `exec` or `attach`, with all its descendants.

use std::{
    collections::HashMap,
    io,
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
    time::SystemTime,
};

use anyhow::Result;
use guard_common::{
    abi::record::NAME_BYTES,
    decision::Decision,
    evaluate::{self, MatchFacts},
    limits::{
        access::Blocking,
        stream::Measurement,
        usage::{Kind, Usage},
        walk::Walk,
    },
    matcher::{
        flag,
        identity::PathRoot,
        keys::PROBE_KEY,
        lookup::PolicyTable,
        marks::Marks,
        selection::{ApplicablePolicies, PolicyAccumulator, Selection},
        table::{file_rules, header},
    },
};
use guard_engine::Scope;
use guard_events::{
    Describer, RawEvent, ReaderInfo, RunEvent, model,
    model::{Event, UnseenReason},
};
use guard_linux::thread::Thread;
use guard_policy::{
    devices::Inventory,
    model::{Condition, Mode, Policy, ProcessRule, ProgramName},
    tables,
    tables::{CompileOptions, Compiled},
};
use guard_resolve::{ResolvedFile, selectors};

use super::{RestartedReads, event_queue::EventQueue, lock};

pub struct CompiledRun {
    compiled: Compiled,
    selections: HashMap<u64, Selection>,
    marks: Marks,
    describer: Describer,
    /// Each with the index of its policy, strictest first.
    process_rules: Vec<(u32, ProcessRule)>,
    /// By file name.
    /// A walk counts the run's reads of all files of one name, such as every `pagemap`.
    walks: Mutex<HashMap<Vec<u8>, Arc<Mutex<Walk>>>>,
    /// These two outlast a reload.
    pub events: Arc<EventQueue>,
    pub restarted_reads: Arc<RestartedReads>,
}

impl PartialEq for CompiledRun {
    fn eq(&self, other: &Self) -> bool {
        self.marks == other.marks
    }
}

/// The rules of one run that deny or cap a file, for one reader.
#[derive(PartialEq)]
pub struct MatchedRules {
    pub run: Arc<CompiledRun>,
    /// Their offset in the run's table.
    file_rules: u32,
    /// The policies that apply to the reader.
    policies: ApplicablePolicies,
    reader: Thread,
}

impl CompiledRun {
    pub fn new(scope: Scope, id: u64) -> io::Result<Self> {
        Self::with_marks(
            scope.compiled,
            selectors::marks_of_run(&scope.tag, false, id),
        )
    }

    /// The same run, under other policies.
    pub fn reloaded(&self, scope: Scope) -> io::Result<Self> {
        Ok(Self {
            events: Arc::clone(&self.events),
            restarted_reads: Arc::clone(&self.restarted_reads),
            ..Self::with_marks(scope.compiled, self.marks)?
        })
    }

    /// The run of a self-test's probe process, which has only the probe's built-in rules.
    pub fn for_probe() -> Result<Self> {
        let mut marks = Marks::default();
        marks.keys[0] = PROBE_KEY;
        let compiled = tables::compile(&[], &CompileOptions::default())?;
        Ok(Self::with_marks(compiled, marks)?)
    }

    fn with_marks(compiled: Compiled, marks: Marks) -> io::Result<Self> {
        let mut describer = Describer::default();
        describer.set_names(selectors::name_table(&compiled));
        let of_policy = |(index, policy): (u32, &Policy)| {
            Vec::from_iter(policy.process_rules_in_effect().map(|rule| (index, rule)))
        };
        let mut process_rules = Vec::from_iter(compiled.loaded().flat_map(of_policy));
        process_rules.sort_by_key(|(_, rule)| rule.rank());
        Ok(Self {
            process_rules,
            selections: compiled.selections_with(selectors::programs(&compiled)),
            compiled,
            marks,
            describer,
            walks: Mutex::default(),
            events: EventQueue::new()?.into(),
            restarted_reads: Arc::default(),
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

    /// Whether a policy has an `executable` selector.
    pub fn selects_executables(&self) -> bool {
        self.table().word(header::SELECTS) & header::SELECTS_EXECUTABLES != 0
    }

    pub fn enforces(&self) -> bool {
        (self.compiled.loaded()).any(|(_, it)| it.mode == Mode::Enforce)
    }

    pub fn selector_keys(&self) -> impl Iterator<Item = u64> {
        self.selections.keys().copied()
    }

    /// The prefilter: false if no pattern can match a file with this root and filter bit.
    pub fn may_match(&self, root: PathRoot, bit: u8) -> bool {
        self.table().may_match(root as u32, bit)
    }

    /// Which pseudo-file `thread` has open. `None` if no pattern of this run can match it.
    pub fn identify(&self, file: &OwnedFd, thread: Thread) -> io::Result<Option<ResolvedFile>> {
        let may_match = |root, bit| self.may_match(root, bit);
        ResolvedFile::of(file, thread, b"", self.devices(), may_match)
    }

    /// Whether any rule names the file, for any reader and any open flags.
    pub fn has_rule_for(&self, target: &ResolvedFile) -> bool {
        let has_rule =
            |own, blocking| self.compiled.file_rules(&target.identity, own, blocking) != 0;
        (Blocking::ALL.into_iter()).any(|it| has_rule(true, it) || has_rule(false, it))
    }

    /// `None` unless a rule denies or caps the file for `reader`. `executables` are the selector
    /// keys of the programs that it has run. `is_own` is true of its own `/proc/PID` and terminal.
    pub fn match_rules(
        self: &Arc<Self>,
        target: &ResolvedFile,
        reader: Thread,
        executables: &[u64],
        blocking: Blocking,
        is_own: impl FnOnce() -> bool,
    ) -> Option<MatchedRules> {
        let [own, other] =
            [true, false].map(|own| self.compiled.file_rules(&target.identity, own, blocking));
        let is_own = own != other && is_own();
        let file_rules = Some(if is_own { own } else { other }).filter(|&it| it != 0)?;
        let mut facts = ReaderFacts {
            run: self,
            reader,
            executables,
            file_rules,
        };
        let mut scratch = PolicyAccumulator::default();
        let (_, &policies) = evaluate::match_rules(self.table(), &mut facts, &mut scratch)?;
        Some(MatchedRules {
            run: Arc::clone(self),
            file_rules,
            policies,
            reader,
        })
    }

    /// Those for which it has process rules.
    pub fn conditions(&self) -> impl Iterator<Item = Condition> {
        self.process_rules.iter().map(|it| it.1.condition)
    }

    /// How much memory the strictest `out-of-memory` keeps free, if it says.
    pub fn reserve(&self) -> Option<u64> {
        let mut rules = self.process_rules.iter().map(|it| &it.1);
        rules
            .find(|it| it.condition == Condition::OutOfMemory)?
            .reserve
    }

    /// The strictest rule for a condition that applies to a process, and its policy's index.
    pub fn process_rule(
        &self,
        condition: Condition,
        process: Thread,
        executables: &[u64],
    ) -> Option<(u32, ProcessRule)> {
        let mut policies = PolicyAccumulator::default();
        self.select_policies(process, executables, &mut policies);
        let selected = policies.finish(self.table(), false)?.selected;
        let mut rules = self.process_rules.iter();
        rules
            .find(|(policy, rule)| rule.condition == condition && selected.contains(*policy))
            .cloned()
    }

    fn select_policies(
        &self,
        process: Thread,
        executables: &[u64],
        policies: &mut PolicyAccumulator,
    ) {
        policies.add_marks(self.marks.keys, |key| self.selections.get(&key));
        for selection in executables.iter().filter_map(|it| self.selections.get(it)) {
            policies.add(selection);
        }
        if self.table().word(header::SELECTS) & header::SELECTS_CGROUPS != 0
            && let Some(cgroup) = process.cgroup("")
        {
            policies.add(&self.compiled.cgroup_selection(&cgroup));
        }
    }

    /// The event for a call that no rule refuses, but that cannot work under this engine.
    pub fn describe_unsupported(&self, reason: UnseenReason, caller: Thread) -> RunEvent {
        let event = Event {
            pid: caller.tgid().ok(),
            uid: caller.real_uid().ok(),
            comm: caller.comm(),
            exe: caller.exe(),
            run: Some(model::run_name(self.marks.run)),
            ..Event::feature_refused(reason)
        };
        event.into()
    }

    /// The event for a decision of this run. `innermost` is the reader's innermost run.
    pub fn describe(
        &self,
        decision: Decision,
        target: &ResolvedFile,
        (bytes, measurement): (u64, Measurement),
        reader: Thread,
        innermost: &Self,
    ) -> RunEvent {
        let (reached, table) = (decision.reached(), self.table());
        self.describer.describe(RawEvent {
            time: SystemTime::now(),
            policy_id: reached.policy_id(table),
            rule_id: reached.rule_id(table),
            flags: decision.flags(table) | if target.own { flag::OWN } else { 0 },
            limit: reached.limit(table),
            bytes,
            measurement,
            path: target.file.to_string(),
            reader: self.identify_reader(reader, reached.policy, innermost),
        })
    }

    /// The start of an event for a process rule of the policy at this index.
    pub fn describe_process(
        &self,
        policy: u32,
        rule: &ProcessRule,
        process: Thread,
        innermost: &Self,
    ) -> RunEvent {
        let process = self.identify_reader(process, policy, innermost);
        self.describer.describe_process(policy, rule, &process)
    }

    fn identify_reader(&self, reader: Thread, policy: u32, innermost: &Self) -> ReaderInfo {
        let status = reader.status().ok();
        let id = |name| status.as_ref()?.first(name).ok();
        let policy = self.compiled.policies.get(policy as usize);
        ReaderInfo {
            pid: id("Tgid"),
            uid: id("Uid"),
            comm: reader.comm(),
            exe: reader.exe(),
            cwd: reader.cwd(),
            cgroup: guard_text::decode(reader.cgroup("").as_deref().unwrap_or(b"/")),
            task: policy.and_then(|it| env_var(reader, it.task_env.as_ref()?)),
            marks: self.marks,
            run: innermost.marks.run,
        }
    }
}

/// A reader, and the rules of a file that has some.
struct ReaderFacts<'a> {
    run: &'a CompiledRun,
    reader: Thread,
    executables: &'a [u64],
    file_rules: u32,
}

impl MatchFacts for ReaderFacts<'_> {
    fn select_policies(&mut self, policies: &mut PolicyAccumulator) -> Option<()> {
        (self.run).select_policies(self.reader, self.executables, policies);
        Some(())
    }

    /// Only the running guard can be paused.
    fn is_paused(&self) -> bool {
        false
    }

    fn file_rules(&mut self) -> u32 {
        self.file_rules
    }
}

impl PolicyTable for MatchedRules {
    fn word(&self, offset: u32) -> u64 {
        self.run.table().word(offset)
    }

    fn readers_program(&self) -> u32 {
        let name = self.reader.read_task_file("comm").unwrap_or_default();
        ProgramName::new(name.strip_suffix(b"\n").unwrap_or_default()).flags()
    }
}

impl MatchedRules {
    pub fn decide(&self, usage: Usage) -> Option<Decision> {
        Decision::of(self, self.file_rules, &self.policies, Some(usage))
    }

    /// The lowest limit in this field of the file rules' extension, or `u64::MAX` for none.
    pub fn lowest_limit(&self, field: u32) -> u64 {
        self.run.table().lowest(self.file_rules, field)
    }

    pub fn max_retained(&self) -> u64 {
        self.word(self.file_rules + file_rules::LOWEST_RETAINED)
    }

    /// Whether reading could reach a limit other than a denial, which is judged at the open.
    pub fn has_cap(&self) -> bool {
        let strictest = self.decide(Usage::EXHAUSTED);
        strictest.is_some_and(|decision| decision.reached().kind(self.run.table()) != Kind::Deny)
    }
}

fn env_var(reader: Thread, name: &str) -> Option<String> {
    let environment = reader.read("environ").ok()?;
    let mut variables = environment.split(|&byte| byte == 0);
    let value = variables.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    (!value.is_empty()).then(|| guard_text::decode(&value[..value.len().min(NAME_BYTES - 1)]))
}
