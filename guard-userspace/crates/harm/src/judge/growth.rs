//! Works out how much of one holder's growth is due to a stream.

use guard_common::limits::stream::{BULK, NOISE};

/// A holder that has not grown over this many bytes has stopped. Pipes and blocks delay less.
const GROWTH_WINDOW: u64 = 2 * BULK;
/// A buffer of up to this size that is freed and allocated again does not count as growth.
const MAX_RECYCLED: u64 = 8 * BULK;
/// The most memory that a byte can take: a pointer for each byte, or a character for each bit.
const MAX_EXPANSION: u64 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum HolderRole {
    /// The process that reads the file. A refusal reaches it as an error, so it gives up.
    #[default]
    Reader,
    /// A later stage of a pipeline. To it, a refusal looks like the end of its input.
    LaterStage,
    /// An ancestor that collects the output, as an agent does.
    Ancestor,
    /// The files that a process writes.
    Files,
    /// A consumer that we cannot find. It is blamed for what no other holder has taken.
    Unknown,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct HolderMemory {
    pub now: u64,
    /// For a process: the most that it has ever had, and what it has allocated, touched or not.
    pub peak: u64,
    pub allocated: u64,
}

/// One holder, at one measurement.
#[derive(Clone, Copy, Debug, Default)]
pub struct HolderSample {
    pub role: HolderRole,
    /// Tells holders of the same role apart. Usually a pid.
    pub id: u32,
    /// How much of the stream has reached it, in whatever form.
    pub intake: u64,
    pub size: HolderMemory,
}

impl HolderSample {
    /// For a holder that is not a process, and so has only a current size.
    pub fn output(role: HolderRole, id: u32, intake: u64, now: u64) -> Self {
        let size = HolderMemory {
            now,
            ..HolderMemory::default()
        };
        Self {
            role,
            id,
            intake,
            size,
        }
    }
}

#[derive(Default)]
pub struct HolderGrowth {
    latest: HolderSample,
    smallest: HolderMemory,
    /// The growth that is blamed on the stream.
    pub held: u64,
    held_at_rise: u64,
    /// The stream's byte count when `held` last rose, and the number of measurements since.
    rose_at: Option<u64>,
    since_rise: u32,
    /// The most that it has needed at once beyond its intake, as to move a buffer.
    spike: u64,
    /// The most that it has had allocated but untouched.
    most_unused: u64,
    /// For an unknown consumer: a fall in the pool too steep to be its doing, and its intake then.
    unrelated: (u64, u64),
}

impl HolderGrowth {
    pub fn new(first: &HolderSample) -> Self {
        Self {
            latest: *first,
            smallest: first.size,
            ..Self::default()
        }
    }

    /// Returns the rise in `held`, once that is more than noise. `fall` is what the pool has lost
    /// since the stream began that no other holder explains.
    pub fn update(&mut self, now: &HolderSample, streamed: u64, fall: u64) -> u64 {
        let before = std::mem::replace(&mut self.latest, *now);
        let received = now.intake.saturating_sub(before.intake);
        self.smallest.now = self.smallest.now.min(now.size.now);
        self.smallest.allocated = self.smallest.allocated.min(now.size.allocated);
        let grown = now.size.now - self.smallest.now;
        self.most_unused = self.most_unused.max(self.allocated().saturating_sub(grown));
        if now.size.peak > before.size.peak {
            let slope = self.held.div_ceil(before.intake.max(1)).max(1);
            let spike = (now.size.peak - before.size.peak).saturating_sub(2 * slope * received);
            // Memory freed since the peak was probably a buffer that coexisted with its copy.
            self.spike = (self.spike.max(spike)).max(now.size.peak.saturating_sub(now.size.now));
        }
        let most = now.intake.saturating_mul(MAX_EXPANSION);
        self.held = match now.role {
            // A file may be compressed, or deleted as fast as it is written.
            HolderRole::Files => grown.min(now.intake).min(fall),
            HolderRole::Unknown => self.blamed_on_unknown(fall),
            _ => grown.min(most),
        };
        self.held_at_rise = self.held_at_rise.min(self.held + MAX_RECYCLED);
        let rise = self.held.saturating_sub(self.held_at_rise);
        self.since_rise = self.since_rise.saturating_add(1);
        if rise < NOISE {
            return 0;
        }
        self.held_at_rise = self.held;
        if received == 0 {
            return 0;
        }
        (self.rose_at, self.since_rise) = (Some(streamed), 0);
        rise
    }

    fn blamed_on_unknown(&mut self, fall: u64) -> u64 {
        let (unrelated, since) = self.unrelated;
        let most = (self.latest.intake.saturating_sub(since)).saturating_mul(MAX_EXPANSION);
        if fall.checked_sub(unrelated).is_none_or(|more| more > most) {
            self.unrelated = (fall, self.latest.intake);
        }
        fall - self.unrelated.0
    }

    /// One flat measurement is allowed: the size is read just after the stream's byte count, so
    /// one measurement can already include the next one's rise.
    pub fn is_growing(&self, streamed: u64) -> bool {
        (self.rose_at).is_some_and(|at| streamed <= at + GROWTH_WINDOW || self.since_rise <= 1)
    }

    fn allocated(&self) -> u64 {
        self.latest.size.allocated - self.smallest.allocated
    }

    /// The extra memory that the holder will need to copy its data, before or just after a refusal.
    /// A holder that only fills tables allocated at its start, as a compressor does, needs none.
    pub fn copies(&self) -> u64 {
        let kept = self.allocated().min(self.held);
        // A buffer grows by half or more, so its next move is up to three times its last spike.
        let moves = kept.min(3 * self.spike);
        match self.latest.role {
            // An agent joins the pieces of a tool's output, and then decodes them.
            HolderRole::Ancestor => 2 * kept,
            // It grows one buffer, in steps of an eighth or more, to decode or parse it whole.
            // A compressor that starts its workers late allocates far more than it is sent.
            HolderRole::LaterStage
                if self.most_unused >= kept / 16 && self.allocated() <= 2 * self.latest.intake =>
            {
                kept
            }
            _ => moves,
        }
    }
}
