//! An open file that a policy denies or caps, as one process has it.

use std::{slice, sync::Arc, time::Instant};

use guard_common::{
    limits::{
        decision::{Access, Blocking},
        stream::{BULK, Harm},
        verdict::{Kind, Usage},
    },
    matcher::table::annex,
};
use guard_harm::Resources;
use guard_linux::thread::{Fields, Thread};
use guard_resolve::Target;

use super::{
    estimate::{Estimate, Interval, Progress, Testimony},
    probation::Probation,
    witness::{Question, Witness},
};
use crate::common::{Interest, Means, Meter, Reading, Refusal, Run};

/// About what a process can read of other files between two looks.
const SMALL_CAP: u64 = 16 << 20;

/// What `fdinfo` says of a descriptor that can be read.
#[derive(Clone, Copy)]
pub struct Info {
    pub position: u64,
    pub blocking: Blocking,
}

impl Info {
    pub fn of(view: Thread, number: u32) -> Option<Self> {
        let info = Fields(view.read(&format!("fdinfo/{number}")).ok()?);
        let flags = info.open_flags()?;
        (flags as i32 & (libc::O_WRONLY | libc::O_PATH) == 0).then(|| Self {
            position: info.first::<i64>("pos").unwrap_or(0).cast_unsigned(),
            blocking: Blocking::of(flags, Access::Read),
        })
    }
}

/// A limit that the estimate has reached.
#[derive(Clone, Copy)]
pub struct Finding {
    pub kind: Kind,
    pub is_enforced: bool,
}

/// How long its reader must stay traced, for a refusal to stick.
#[derive(Clone, Copy, PartialEq)]
pub enum Hold {
    Until(Instant),
    UntilClosed,
}

pub struct RuledFile {
    pub meter: Meter,
    pub interest: Interest,
    pub estimate: Estimate,
    pub hold: Option<Hold>,
    pub question: Option<Question>,
    /// Until a probation shows otherwise, unproven reads are taken to have begun at offset 0.
    may_be_sequential: bool,
}

impl RuledFile {
    pub fn new(target: Target, interest: Interest, view: Thread, info: Info) -> Self {
        let mut file = Self {
            meter: Meter::new(target, view),
            interest,
            estimate: Estimate::default(),
            hold: None,
            question: None,
            may_be_sequential: false,
        };
        file.meter.restart_at(0);
        file.begin(info, Interval::default());
        file
    }

    /// Starts the estimate. `interval` began before the file was open.
    pub fn begin(&mut self, info: Info, interval: Interval) {
        let streamed;
        (self.estimate, streamed) = Estimate::at_first_sight(self.position_in(info), interval);
        self.may_be_sequential = self.meter.target.place().is_some() && info.position == 0;
        self.count(0, streamed);
    }

    /// A device's means nothing.
    fn position_in(&self, info: Info) -> u64 {
        self.meter.target.place().map_or(0, |_| info.position)
    }

    pub fn name(&self) -> Vec<u8> {
        let names = self.meter.target.file.names();
        names.last().map(|name| name.to_vec()).unwrap_or_default()
    }

    /// Whether it is being read from its start, and a policy limits a walk over such files.
    pub fn is_walked(&self) -> bool {
        self.is_walked_at(self.estimate.position)
    }

    pub fn is_walked_at(&self, offset: u64) -> bool {
        self.interest.lowest(annex::LOWEST_WALKED) != u64::MAX
            && offset <= self.meter.open.bytes.get()
    }

    /// Its lowest `maxMemoryShare`.
    pub fn memory_share(&self) -> Option<u64> {
        let share = (self.interest).lowest(annex::LOWEST_HARMS + Harm::Memory as u32);
        (share != u64::MAX).then_some(share)
    }

    pub fn is_held(&self, now: Instant) -> bool {
        self.hold
            .is_some_and(|hold| !matches!(hold, Hold::Until(end) if end <= now))
    }

    /// What a read is likely to deliver. A generated file gives about a page, whatever is asked.
    pub fn expected_of(&self, reading: Reading) -> u64 {
        match self.meter.always_fills() {
            true => reading.len,
            false => reading.len.min(rustix::param::page_size() as u64),
        }
    }

    /// Counts a traced read.
    pub fn count_traced(&mut self, reading: Reading, delivered: u64) {
        self.meter.count(reading, delivered, self.estimate.position);
        if reading.moves_position && self.meter.target.place().is_some() {
            self.estimate.position = reading.offset.saturating_add(delivered);
        }
    }

    pub fn is_denied(&self) -> Option<Finding> {
        self.finding(Usage::default())
    }

    /// Whether what it has delivered from its start is enough for a refusal.
    pub fn is_past_limit(&self) -> bool {
        let usage = (self.meter.open).usage(self.estimate.position, Default::default());
        self.finding(usage).is_some_and(|it| it.is_enforced)
    }

    /// Brings the estimate up to date, and returns what the file has delivered during `interval`.
    pub fn follow(
        &mut self,
        view: Thread,
        number: u32,
        info: Info,
        interval: Interval,
        witness: &mut Witness,
    ) -> u64 {
        // Such files are seldom open, and one call can take gigabytes from them.
        // But asking takes a while, which must not delay a refusal.
        let is_worth_asking =
            self.question.is_none() && self.meter.target.place().is_some() && !self.is_past_limit();
        let (position, question) = (self.position_in(info), &mut self.question);
        if is_worth_asking {
            *question = witness.ask(&view.folder().join(format!("fd/{number}")));
        }
        let testify = || {
            let answer = question.map(|it| witness.has_seen_a_read(it));
            if answer == Some(false) {
                return Testimony::NotRead;
            }
            *question = witness.ask(&view.folder().join(format!("fd/{number}")));
            match (answer, question) {
                (None, Some(_)) => Testimony::NotAskedYet,
                _ => Testimony::Read,
            }
        };
        let (offset, bytes) = match self.estimate.update(position, interval, testify) {
            Progress::None => return 0,
            Progress::Proven { offset, bytes } => (offset, bytes),
            Progress::Unproven { bytes } => (u64::MAX, bytes),
        };
        self.may_be_sequential &= position == 0;
        self.count(offset, bytes);
        bytes
    }

    /// For a thread that is stopped, and whose reads are all seen.
    pub fn note_position(&mut self, info: Info) {
        self.estimate.position = self.position_in(info);
    }

    fn count(&mut self, offset: u64, len: u64) {
        let reading = Reading {
            len,
            offset,
            moves_position: true,
        };
        self.meter.count(reading, len, offset);
    }

    /// What will have been used, by the estimate, once `coming` more bytes are read.
    pub fn estimated_usage(&mut self, coming: u64, resources: &Resources) -> Usage {
        let next = Reading {
            len: coming,
            offset: self.estimate.position,
            moves_position: true,
        };
        let mut usage = self.usage(next, resources);
        if self.may_be_sequential {
            usage.sequential = usage.sequential.max(self.estimate.unproven);
        }
        usage
    }

    pub fn usage(&mut self, next: Reading, resources: &Resources) -> Usage {
        let (runs, interests) = alone(&self.interest);
        (self.meter).usage(runs, interests, self.estimate.position, next, resources)
    }

    pub fn finding(&self, usage: Usage) -> Option<Finding> {
        let decision = self.interest.decide(usage)?;
        Some(Finding {
            kind: decision.finding().kind(self.interest.run.table()),
            is_enforced: decision.is_enforced(),
        })
    }

    /// Whether a finding rests on offsets that only a trace can show.
    pub fn assumes_offsets(&self, finding: Finding) -> bool {
        finding.kind == Kind::Sequential && self.may_be_sequential
    }

    /// Reports what is news, and returns the refusal if there is one.
    pub fn judge(&mut self, usage: Usage, means: Means) -> Option<Refusal> {
        let (runs, interests) = alone(&self.interest);
        (self.meter).judge(runs, interests, usage, self.estimate.position, means)
    }

    fn has_small_cap(&self) -> bool {
        let usage = Usage {
            bytes: SMALL_CAP,
            ..Usage::default()
        };
        self.finding(usage).is_some_and(|it| it.kind == Kind::Bytes)
    }

    /// Corrects the estimate by what a probation has shown, and says whether the limit stands
    /// as reached. `offset` is that of the read which ended it.
    pub fn conclude(&mut self, probation: &Probation, offset: Option<u64>) -> bool {
        let (unproven, bytes) = (self.estimate.unproven, self.meter.open.bytes.get());
        let mut share =
            (probation.share()).min(self.estimate.share_in_reads_of(probation.mean_read()));
        let is_small = unproven != 0 && self.has_small_cap();
        if probation.kind == Kind::Bytes && (self.estimate.is_guess() || is_small) {
            // The estimate is too rough for this limit, so the bytes are counted anew, call by call.
            self.hold = probation.upholds(share).then_some(Hold::UntilClosed);
            share = 0.0;
        }
        let is_proven = unproven == 0 && probation.kind != Kind::Walked;
        let is_upheld = is_proven || probation.upholds(share);
        if !is_upheld {
            let disproven = (unproven as f64 * (1.0 - share)) as u64;
            self.meter.restart_at(bytes.saturating_sub(disproven));
        }
        if self.may_be_sequential {
            let plausible = unproven / 4..=2 * bytes + self.estimate.uncounted() + BULK;
            let streamed = offset.filter(|offset| plausible.contains(offset));
            self.meter
                .open
                .extend_prefix(0, streamed.unwrap_or(0), u64::MAX);
            self.may_be_sequential = probation.is_enforced && streamed.is_some();
        }
        self.estimate.settle();
        is_upheld
    }
}

/// A watcher serves one run. Each nested run has a watcher of its own.
fn alone(interest: &Interest) -> (&[Arc<Run>], &[Interest]) {
    (slice::from_ref(&interest.run), slice::from_ref(interest))
}

impl Drop for RuledFile {
    fn drop(&mut self) {
        self.meter.close();
    }
}
