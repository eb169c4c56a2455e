//! How much of one holder's growth a stream accounts for.

use guard_common::limits::stream::{BULK, NOISE};

/// A holder that has not grown while this much went by has stopped. Pipes and blocks hide less.
const PATIENCE: u64 = 2 * BULK;
/// A buffer that is freed and made anew is no growth, up to this size.
const SAWTOOTH: u64 = 8 * BULK;
/// A pointer for each byte, or a letter for each bit.
const MAX_EXPANSION: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// It is told of a refusal by an error, and so gives up.
    Reader,
    /// A later stage of a pipeline. To it, a refusal looks like the end of its input.
    Stage,
    /// An ancestor that collects the output, as an agent does.
    Harness,
    /// The files that a process writes.
    Files,
    /// Whoever is at an end that cannot be seen. It answers for what no other holder has taken.
    Unseen,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub now: u64,
    /// For a process: the most that it has ever had, and what it has allocated, touched or not.
    pub peak: u64,
    pub allocated: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Holding {
    pub role: Role,
    pub process: u32,
    /// How much of the stream has reached it, in whatever form.
    pub intake: u64,
    pub size: Size,
}

pub struct Growth {
    last: Holding,
    /// The least that it has had, and allocated.
    least: Size,
    held: u64,
    /// What it held at its last rise, and how much the stream had delivered by then.
    mark: u64,
    risen_at: Option<u64>,
    /// How many measurements have passed since.
    lulls: u32,
    /// The most that it has needed at once beyond its intake, as to move a buffer.
    leap: u64,
    /// The furthest that its allocations have been ahead of their use.
    lead: u64,
    /// For an unseen end: a fall too steep to be its doing, and its intake by then.
    excused: (u64, u64),
}

impl Growth {
    pub fn new(first: &Holding) -> Self {
        Self {
            last: *first,
            least: first.size,
            held: 0,
            mark: 0,
            risen_at: None,
            lulls: 0,
            leap: 0,
            lead: 0,
            excused: (0, 0),
        }
    }

    /// Returns how much more it holds, once that is more than noise. `fall` is what the pool has
    /// lost since the stream began, and no other holder answers for.
    pub fn follow(&mut self, now: &Holding, streamed: u64, fall: u64) -> u64 {
        let before = std::mem::replace(&mut self.last, *now);
        let taken_in = now.intake.saturating_sub(before.intake);
        self.least.now = self.least.now.min(now.size.now);
        self.least.allocated = self.least.allocated.min(now.size.allocated);
        let grown = now.size.now - self.least.now;
        self.lead = self.lead.max(self.allocated().saturating_sub(grown));
        if now.size.peak > before.size.peak {
            let slope = self.held.div_ceil(before.intake.max(1)).max(1);
            let leap = (now.size.peak - before.size.peak).saturating_sub(2 * slope * taken_in);
            // What it has freed since its peak was there beside its copy.
            self.leap = (self.leap.max(leap)).max(now.size.peak.saturating_sub(now.size.now));
        }
        let most = now.intake.saturating_mul(MAX_EXPANSION);
        self.held = match now.role {
            // A file may be compressed, or deleted as fast as it is written.
            Role::Files => grown.min(now.intake).min(fall),
            Role::Unseen => self.unexcused(fall),
            _ => grown.min(most),
        };
        self.mark = self.mark.min(self.held + SAWTOOTH);
        let rise = self.held.saturating_sub(self.mark);
        self.lulls = self.lulls.saturating_add(1);
        if rise < NOISE {
            return 0;
        }
        self.mark = self.held;
        if taken_in == 0 {
            return 0;
        }
        (self.risen_at, self.lulls) = (Some(streamed), 0);
        rise
    }

    fn unexcused(&mut self, fall: u64) -> u64 {
        let (excused, since) = self.excused;
        let most = (self.last.intake.saturating_sub(since)).saturating_mul(MAX_EXPANSION);
        if fall.checked_sub(excused).is_none_or(|more| more > most) {
            self.excused = (fall, self.last.intake);
        }
        fall - self.excused.0
    }

    pub fn held(&self) -> u64 {
        self.held
    }

    /// Its size is read a moment after the stream's count, so one measurement can hide the next rise.
    pub fn is_growing(&self, streamed: u64) -> bool {
        (self.risen_at).is_some_and(|at| streamed <= at + PATIENCE || self.lulls <= 1)
    }

    fn allocated(&self) -> u64 {
        self.last.size.allocated - self.least.allocated
    }

    /// The room that it will need besides, before or just after a refusal. One that only fills
    /// the tables which it made at its start, as a compressor does, needs none.
    pub fn copies(&self) -> u64 {
        let kept = self.allocated().min(self.held);
        // A buffer grows by half or more, so its next move is up to three times its last leap.
        let moves = kept.min(3 * self.leap);
        match self.last.role {
            // It joins the pieces, and then decodes them.
            Role::Harness => 2 * kept,
            // It grows one buffer, by an eighth or more at a time, to decode or parse it whole.
            // A compressor that starts its workers late allocates far more than it is sent.
            Role::Stage if self.lead >= kept / 16 && self.allocated() <= 2 * self.last.intake => {
                kept
            }
            _ => moves,
        }
    }
}
