//! Drains the kernel's records and counters into folded events whose counts
//! add up to the number of findings.

use std::{
    collections::{BTreeMap, HashMap},
    os::fd::{AsFd, BorrowedFd},
    thread,
    time::{Duration, Instant, SystemTime},
};

use guard_common::{
    abi::record::{FoldKey, Record, Total, WINDOW_SHIFT},
    matcher::flag,
};
use guard_control::status::TableUse;
use guard_events::{Coalescer, Describer, RunEvent, Sink, model, model::Event};
use guard_linux::host::monotonic_ns;
use guard_policy::{devices::Inventory, name_table::NameTable};

use crate::{
    decode::decode,
    records::{Records, RingItem},
};

/// How often folds are collected while there are any. With none, no timer runs.
const TICK: Duration = Duration::from_millis(200);
/// More than the ring holds, but bounded, so that a flood cannot starve the caller.
const MAX_RECORDS_AT_ONCE: usize = 16_384;
const MAX_AWAITED_TOTALS: usize = 2048;

pub struct Pipeline {
    records: Records,
    describer: Describer,
    devices: Inventory,
    coalescer: Coalescer,
    /// The first event of each of the kernel's folds. Boxed, because a hash map keeps the capacity
    /// that a flood gave it.
    folds: HashMap<FoldKey, Box<RunEvent>>,
    /// The repeats that a flush has published from folds that were still open.
    flushed: HashMap<FoldKey, u64>,
    /// Audited caps whose file is still open, by the time of their record.
    awaited_totals: BTreeMap<u64, RunEvent>,
    next_tick: Option<Instant>,
    /// How many folds the kernel had open at the last tick.
    open_folds: usize,
    /// The findings that a killed guard had taken and not written. See `Control::Unwritten`.
    inherited: i64,
    /// Repeats that had no record of their own to describe them.
    pub orphaned: u64,
}

impl Pipeline {
    pub fn new(records: Records) -> Self {
        Self {
            inherited: records.unwritten,
            records,
            describer: Describer::default(),
            devices: Inventory::default(),
            coalescer: Coalescer::default(),
            folds: HashMap::new(),
            flushed: HashMap::new(),
            awaited_totals: BTreeMap::new(),
            // An earlier guard may have left folds behind.
            next_tick: Some(Instant::now()),
            open_folds: 0,
            orphaned: 0,
        }
    }

    pub fn set_names(&mut self, catalog: NameTable, devices: Inventory) {
        self.describer.set_names(catalog);
        self.devices = devices;
    }

    pub fn fold_use(&self) -> TableUse {
        TableUse {
            used: self.open_folds,
            capacity: self.records.fold_capacity,
        }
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
            self.collect_closed(sink);
            let lines = self.coalescer.due(now);
            self.publish(lines, sink);
            self.next_tick =
                (!self.coalescer.is_empty() || self.open_folds != 0).then(|| now + TICK);
        }
        drained
    }

    /// Publishes everything about a run that has ended, or about all.
    pub fn flush(&mut self, run: Option<u64>, sink: &mut dyn Sink) {
        self.drain(sink);
        let keys = match run {
            // Walking the kernel's table would make one run pay for another's flood.
            Some(run) => (self.folds.iter().filter(|(_, first)| first.concerns(run)))
                .map(|(&key, _)| key)
                .collect(),
            None => self.records.fold_keys(),
        };
        self.collect(keys, sink);
        let lines = self.coalescer.flush(run);
        self.publish(lines, sink);
    }

    /// Publishes everything, for a guard whose programs stay pinned. It waits for open folds to
    /// close, since the next guard could not know how much of each had been published.
    pub fn hand_over(&mut self, sink: &mut dyn Sink) {
        let (window, now) = (1 << WINDOW_SHIFT, monotonic_ns());
        let has_repeats = |key| self.records.repeats(key).is_some_and(|count| count != 0);
        if self.records.fold_keys().into_iter().any(has_repeats) {
            thread::sleep(Duration::from_nanos(window - now % window) + TICK);
        }
        self.drain(sink);
        self.collect_closed(sink);
        let lines = self.coalescer.flush(None);
        self.publish(lines, sink);
    }

    fn drain(&mut self, sink: &mut dyn Sink) -> bool {
        for _ in 0..MAX_RECORDS_AT_ONCE {
            let event = match self.records.next() {
                Some(RingItem::Finding(record)) => Some(self.finding(&record, sink)),
                Some(RingItem::Total(total)) => self.total(total),
                None => return true,
            };
            self.next_tick.get_or_insert_with(|| Instant::now() + TICK);
            event.into_iter().for_each(|event| self.offer(event, sink));
        }
        false
    }

    fn finding(&mut self, record: &Record, sink: &mut dyn Sink) -> RunEvent {
        let mut found = self.describer.describe(decode(record, &self.devices));
        sink.enrich(&mut found);
        if flag::awaits_total(record.key.flags) {
            if self.awaited_totals.len() >= MAX_AWAITED_TOTALS {
                self.awaited_totals.pop_first();
            }
            self.awaited_totals.insert(record.time_ns, found.clone());
        }
        // When the ring is nearly full, even an audited cap is folded.
        if !flag::awaits_total(record.key.flags) || record.key.process == 0 {
            let key = FoldKey {
                flags: record.key.flags & !flag::OWN,
                ..record.key
            };
            // If `FOLDS` was full, the record has no fold, and no repeats to wait for.
            if self.records.repeats(key).is_some() {
                self.folds.insert(key, Box::new(found.clone()));
            }
        }
        found
    }

    fn total(&mut self, total: Total) -> Option<RunEvent> {
        let mut closed = self.awaited_totals.remove(&total.record_time_ns)?;
        closed.event.make_total(total.bytes);
        Some(closed)
    }

    fn collect_closed(&mut self, sink: &mut dyn Sink) {
        let open_window = open_window();
        let (closed, open): (Vec<_>, Vec<_>) =
            (self.records.fold_keys().into_iter()).partition(|key| key.window < open_window);
        self.open_folds = open.len();
        self.collect(closed, sink);
        self.folds.retain(|key, _| key.window >= open_window);
    }

    /// Takes the repeats under these folds, and removes those that have closed.
    fn collect(&mut self, keys: Vec<FoldKey>, sink: &mut dyn Sink) {
        let (open_window, mut unplaced) = (open_window(), 0);
        for key in keys {
            let so_far = self.records.repeats(key).unwrap_or(0);
            let repeats = so_far.saturating_sub(self.flushed.remove(&key).unwrap_or(0));
            let first = if key.window < open_window {
                self.records.remove_fold(key, so_far);
                self.folds.remove(&key)
            } else {
                self.flushed.insert(key, so_far);
                self.folds.get(&key).cloned()
            };
            match first.map(|first| *first) {
                _ if repeats == 0 => {}
                // The ring was nearly full, so only the run and the rule of these are known.
                Some(first) if key.process == 0 => {
                    self.orphaned += repeats;
                    self.offer(first.lost(repeats), sink);
                }
                Some(mut repeated) => {
                    repeated.event.time = model::timestamp(SystemTime::now());
                    repeated.event.count = Some(repeats);
                    self.offer(repeated, sink);
                }
                None => unplaced += repeats,
            }
        }
        self.orphaned += unplaced;
        let lost = unplaced + self.records.take_lost().unwrap_or(0);
        // `inherited` is negative if the killed guard had written part of an open fold.
        let lost = lost.cast_signed() + self.inherited;
        self.inherited = lost.min(0);
        if lost > 0 {
            self.offer(Event::lost(lost.cast_unsigned()).into(), sink);
        }
    }

    fn offer(&mut self, event: RunEvent, sink: &mut dyn Sink) {
        let line = self.coalescer.offer(event, Instant::now());
        self.publish(line, sink);
    }

    fn publish(&mut self, lines: impl IntoIterator<Item = RunEvent>, sink: &mut dyn Sink) {
        for line in lines {
            let count = line.event.count.unwrap_or(0);
            sink.publish(line);
            self.records.add_unwritten(-count.cast_signed());
        }
    }
}

/// The earliest window that may still get repeats. A program that began just before its window
/// ended is given one tick to finish.
fn open_window() -> u64 {
    monotonic_ns().saturating_sub(TICK.as_nanos() as u64) >> WINDOW_SHIFT
}

/// Readable when a record is waiting.
impl AsFd for Pipeline {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.records.as_fd()
    }
}
