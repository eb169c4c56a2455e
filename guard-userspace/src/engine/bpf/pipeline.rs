//! Drains the kernel's records and counters into folded events whose counts
//! add up to the number of findings.

use std::{
    collections::{BTreeMap, HashMap},
    os::fd::{AsFd, BorrowedFd},
    thread,
    time::{Duration, Instant, SystemTime},
};

use guard_common::record::{FoldKey, Record, Total, WINDOW_SHIFT, flag};

use super::{
    decode::decode,
    records::{Message, Records},
};
use crate::{
    event::{
        Coalescer, Describer, RunEvent, Sink,
        model::{self, Event},
    },
    policy::model::Policy,
    sys::host::monotonic_ns,
};

/// How often folds are collected while there are any. Idle, nothing wakes.
const TICK: Duration = Duration::from_millis(200);
/// More than the ring holds, yet a flood cannot starve the caller.
const MAX_RECORDS_AT_ONCE: usize = 16_384;
const MAX_AWAITED_TOTALS: usize = 2048;

pub struct Pipeline {
    records: Records,
    describer: Describer,
    watchdog_major: Option<u32>,
    coalescer: Coalescer,
    /// The record behind each of the kernel's folds.
    folds: HashMap<FoldKey, RunEvent>,
    /// The repeats that a flush has published from folds that were still open.
    flushed: HashMap<FoldKey, u64>,
    /// Audited caps whose file is still open, by the time of their record.
    awaited_totals: BTreeMap<u64, RunEvent>,
    next_tick: Option<Instant>,
    /// Repeats whose record was dropped, or went to an earlier guard.
    pub orphaned: u64,
}

impl Pipeline {
    pub fn new(records: Records) -> Self {
        Self {
            records,
            describer: Describer::new(),
            watchdog_major: None,
            coalescer: Coalescer::default(),
            folds: HashMap::new(),
            flushed: HashMap::new(),
            awaited_totals: BTreeMap::new(),
            // An earlier guard may have left folds behind.
            next_tick: Some(Instant::now()),
            orphaned: 0,
        }
    }

    pub fn learn(&mut self, policies: &[Policy], watchdog_major: Option<u32>) {
        self.describer.learn(policies);
        self.watchdog_major = watchdog_major;
    }

    /// When [`pump`](Self::pump) is due even if no record arrives.
    pub fn deadline(&self) -> Option<Instant> {
        self.next_tick
    }

    /// Publishes what is ready. Returns false if records are still waiting.
    pub fn pump(&mut self, sink: &mut dyn Sink) -> bool {
        let drained = self.drain(sink);
        let now = Instant::now();
        if self.next_tick.is_some_and(|tick| tick <= now) {
            self.collect(|_| false, sink);
            self.coalescer
                .due(now)
                .into_iter()
                .for_each(|line| sink.publish(line));
            self.next_tick =
                (!self.coalescer.is_empty() || self.records.has_folds()).then(|| now + TICK);
        }
        drained
    }

    /// Publishes everything about a run that has ended, or about all.
    pub fn flush(&mut self, run: Option<u64>, sink: &mut dyn Sink) {
        self.drain(sink);
        self.collect(|key| run.is_none_or(|run| key.run == run), sink);
        self.coalescer
            .flush(run)
            .into_iter()
            .for_each(|line| sink.publish(line));
    }

    /// Publishes everything, for a guard whose hooks stay. It waits for the open
    /// folds to close, since the next guard could not tell what had been taken from them.
    pub fn hand_over(&mut self, sink: &mut dyn Sink) {
        let (window, now) = (1 << WINDOW_SHIFT, monotonic_ns());
        if self
            .records
            .fold_keys()
            .into_iter()
            .any(|key| self.records.repeats(key) != 0)
        {
            thread::sleep(Duration::from_nanos(window - now % window) + TICK);
        }
        self.drain(sink);
        self.collect(|_| false, sink);
        self.coalescer
            .flush(None)
            .into_iter()
            .for_each(|line| sink.publish(line));
    }

    fn drain(&mut self, sink: &mut dyn Sink) -> bool {
        for _ in 0..MAX_RECORDS_AT_ONCE {
            let event = match self.records.next() {
                Some(Message::Finding(record)) => Some(self.finding(&record, sink)),
                Some(Message::Total(total)) => self.total(total),
                None => return true,
            };
            self.next_tick.get_or_insert_with(|| Instant::now() + TICK);
            event.into_iter().for_each(|event| self.offer(event, sink));
        }
        false
    }

    fn finding(&mut self, record: &Record, sink: &mut dyn Sink) -> RunEvent {
        let mut found = self.describer.describe(decode(record, self.watchdog_major));
        sink.enrich(&mut found);
        if flag::awaits_total(record.key.flags) {
            if self.awaited_totals.len() >= MAX_AWAITED_TOTALS {
                self.awaited_totals.pop_first();
            }
            self.awaited_totals.insert(record.time_ns, found.clone());
        } else if record.key.process != 0 {
            let key = FoldKey {
                flags: record.key.flags & !flag::OWN,
                ..record.key
            };
            // Past the kernel's room for folds, a record has no repeats to wait for.
            if self.records.is_folding(key) {
                self.folds.insert(key, found.clone());
            }
        }
        found
    }

    fn total(&mut self, total: Total) -> Option<RunEvent> {
        let mut closed = self.awaited_totals.remove(&total.record_time_ns)?;
        closed.event.make_total(total.bytes);
        Some(closed)
    }

    /// Takes the repeats under closed folds, and under the open ones that are `wanted`.
    fn collect(&mut self, wanted: impl Fn(&FoldKey) -> bool, sink: &mut dyn Sink) {
        // A hook that began just before its window ended has had a tick to finish.
        let open_window = monotonic_ns().saturating_sub(TICK.as_nanos() as u64) >> WINDOW_SHIFT;
        let is_closed = |key: &FoldKey| key.window < open_window;
        let mut orphaned = 0;
        for key in self
            .records
            .fold_keys()
            .into_iter()
            .filter(|key| is_closed(key) || wanted(key))
        {
            let so_far = self.records.repeats(key);
            let repeats = so_far.saturating_sub(self.flushed.remove(&key).unwrap_or(0));
            if is_closed(&key) {
                self.records.remove_fold(key);
            } else {
                self.flushed.insert(key, so_far);
            }
            match self.folds.get(&key).cloned() {
                _ if repeats == 0 => {}
                Some(mut repeated) => {
                    repeated.event.time = model::timestamp(SystemTime::now());
                    repeated.event.count = Some(repeats);
                    self.offer(repeated, sink);
                }
                None => orphaned += repeats,
            }
        }
        self.folds.retain(|key, _| !is_closed(key));
        self.orphaned += orphaned;
        let lost = orphaned + self.records.take_lost().unwrap_or(0);
        if lost != 0 {
            self.offer(
                RunEvent {
                    event: Event::lost(lost),
                    run: 0,
                },
                sink,
            );
        }
    }

    fn offer(&mut self, event: RunEvent, sink: &mut dyn Sink) {
        if let Some(line) = self.coalescer.offer(event, Instant::now()) {
            sink.publish(line);
        }
    }
}

/// Readable when a record is waiting.
impl AsFd for Pipeline {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.records.as_fd()
    }
}
