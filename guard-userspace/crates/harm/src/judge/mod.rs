//! Decides how much more a stream may take from a pool. It does no I/O, so tests can simulate it.
//!
//! A stream is to blame only while one of its holders is growing. It is then a runaway once only
//! the margin is left: a cushion, plus room for copies, plus what others take before a refusal.

mod crowd;
mod cushion;
mod growth;
#[cfg(test)]
mod simulation;

use std::{
    collections::HashMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use guard_common::limits::stream::{BULK, IDLE_NS, NOISE};

use self::{
    crowd::CrowdDetector,
    cushion::{CUSHION_DIVISOR, MIN_CUSHION},
    growth::HolderGrowth,
};
pub use self::{
    cushion::cushion,
    growth::{HolderMemory, HolderRole, HolderSample},
};

/// How long a refusal may take: the BPF programs request a measurement at most every 5 ms, the
/// watcher polls every 4 ms, and the result may have to wait for the next round.
const REACTION_TIME: Duration = Duration::from_millis(10);
/// On a large host, a runaway would evict everyone's page cache long before memory ran out.
/// So streams may hold this much, or this percentage of the room if that is more.
const CEILING: u64 = 4 << 30;
const CEILING_PERCENT: u64 = 30;
/// We cannot see the streams of other runs. Assume that at most this many match this one's rate.
const MAX_COMPETITORS: f64 = 8.0;
/// A stride is the bytes between two measurements. The kernel's counters show nothing finer.
pub const MIN_STRIDE: u64 = NOISE;
/// Even a harmless stream is measured this often: some readers drop the start and keep the rest.
pub const MAX_STRIDE: u64 = 256 << 20;

/// Something that can run out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ResourcePool {
    HostMemory,
    Cgroup(PathBuf),
    /// By its device number.
    Filesystem(u64),
}

/// One pool, at one measurement of one stream.
#[derive(Debug)]
pub struct PoolSample {
    pub pool: ResourcePool,
    pub left: u64,
    /// With less than this left, something else goes wrong, as when a kubelet evicts pods.
    pub threshold: u64,
    pub holders: Vec<HolderSample>,
}

/// What all streams together have taken from each pool.
#[derive(Default)]
pub struct SharedUsage {
    pools: HashMap<ResourcePool, PoolUsage>,
    last_stream_id: u64,
}

struct PoolUsage {
    used_at: Instant,
    totals: UsageTotals,
    /// By stream: when it was last measured, and what it took in the interval before that.
    steps: HashMap<u64, (Instant, u64)>,
    crowd: CrowdDetector,
}

/// Running totals, of which only differences mean anything.
#[derive(Clone, Copy, Default)]
struct UsageTotals {
    taken: u64,
    /// What the holders will need besides, to copy what they have.
    copies: u64,
    /// What visible holders have taken, and how many bytes have gone to unknown consumers.
    seen: u64,
    to_unknown: u64,
}

/// What one stream has taken from one pool.
pub struct StreamUsage {
    id: u64,
    holders: HashMap<(HolderRole, u32), HolderGrowth>,
    /// The most that has been left since the stream began.
    most_left: u64,
    totals_at_start: UsageTotals,
    previous: PreviousSample,
    /// What its holders take for each byte that it delivers.
    slope: f64,
    /// What others may take before a refusal takes effect.
    in_flight: u64,
    /// What others took in the last interval: per second, and per byte of this stream.
    others: (f64, f64),
}

struct PreviousSample {
    at: Instant,
    streamed: u64,
    left: u64,
    copies: u64,
    to_unknown: u64,
}

#[derive(Debug)]
pub struct PoolVerdict {
    /// `None` while nothing that holds the stream's bytes is growing.
    pub blame: Option<Blame>,
    pub left: u64,
    /// How many bytes the stream may deliver before it is measured again.
    pub stride: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Blame {
    /// What this stream and the others on the pool have taken since it began.
    pub used: u64,
    /// How many more bytes the stream may deliver before it is a runaway.
    pub allowance: u64,
    /// What the pool loses for each byte of the stream: to its own holders, and in total.
    pub slope: f64,
    pub joint_slope: f64,
    /// The pool will be gone before a later refusal could take effect.
    pub is_last_chance: bool,
}

impl Blame {
    /// Whether an engine may count each byte read as a byte taken. That would overstate a filter.
    pub fn is_countable(&self) -> bool {
        self.slope >= 0.5 || self.allowance == 0
    }
}

impl SharedUsage {
    /// Whether a crowd had taken this pool down to its margin, at the last measurement.
    pub fn is_crowd_at_margin(&self, pool: &ResourcePool) -> bool {
        (self.pools.get(pool)).is_some_and(|it| it.crowd.is_at_margin())
    }

    fn pool_usage(&mut self, pool: &ResourcePool, now: Instant) -> &mut PoolUsage {
        if !self.pools.contains_key(pool) {
            self.pools.retain(|_, it| is_recent(it.used_at, now));
        }
        let usage = self.pools.entry(pool.clone()).or_insert_with(|| PoolUsage {
            used_at: now,
            totals: UsageTotals::default(),
            steps: HashMap::new(),
            crowd: CrowdDetector::default(),
        });
        usage.used_at = now;
        usage
    }
}

/// Whether a stream that was measured `then` may still be live, allowing for several pauses.
fn is_recent(then: Instant, now: Instant) -> bool {
    now < then + 6 * Duration::from_nanos(IDLE_NS)
}

impl StreamUsage {
    pub fn new(sample: &PoolSample, streamed: u64, now: Instant, shared: &mut SharedUsage) -> Self {
        let pool = shared.pool_usage(&sample.pool, now);
        pool.steps.retain(|_, step| is_recent(step.0, now));
        let totals_at_start = pool.totals;
        shared.last_stream_id += 1;
        Self {
            id: shared.last_stream_id,
            holders: HashMap::new(),
            most_left: sample.left,
            totals_at_start,
            previous: PreviousSample {
                at: now,
                streamed,
                left: sample.left,
                copies: 0,
                to_unknown: 0,
            },
            slope: 0.0,
            in_flight: 0,
            others: (0.0, 0.0),
        }
    }

    pub fn judge(
        &mut self,
        sample: &PoolSample,
        streamed: u64,
        now: Instant,
        shared: &mut SharedUsage,
    ) -> PoolVerdict {
        let left = sample.left;
        self.most_left = self.most_left.max(left);
        let fall = self.most_left - left;
        let pool = shared.pool_usage(&sample.pool, now);
        pool.crowd.record(self.id, self.most_left, left, now);
        let PoolUsage { totals, steps, .. } = pool;
        let own = self.update_holders(&sample.holders, streamed, fall, totals);
        totals.taken += own.rise;
        totals.copies += own.copies.saturating_sub(self.previous.copies);
        let current = PreviousSample {
            at: now,
            streamed,
            left,
            copies: own.copies.max(self.previous.copies),
            to_unknown: own.to_unknown,
        };
        let before = std::mem::replace(&mut self.previous, current);

        let delivered = streamed.saturating_sub(before.streamed).max(1) as f64;
        let elapsed = now.saturating_duration_since(before.at);
        if own.rise != 0 {
            // One large allocation does not predict the next byte, so cap by the overall slope.
            let overall = own.held as f64 / streamed.max(1) as f64;
            self.slope = (own.rise as f64 / delivered).min(overall.max(1.0));
        }
        let lost = before.left.saturating_sub(left);
        steps.remove(&self.id);
        let competitors = steps.values().filter(|step| step.0 >= before.at);
        let crowd = lost.min(competitors.map(|step| step.1).sum());
        steps.insert(self.id, (now, own.rise));
        let others_slope =
            self.record_others(lost.saturating_sub(own.rise), crowd, elapsed, delivered);

        if !own.is_growing {
            let stride = (streamed / 2).min(left / CUSHION_DIVISOR);
            return PoolVerdict {
                blame: None,
                left,
                stride: stride.clamp(2 * MIN_STRIDE, MAX_STRIDE),
            };
        }
        // Other streams may have ended and freed what they took, so cap it by the pool's fall.
        let taken = totals.taken.saturating_sub(self.totals_at_start.taken);
        let used = own.held.max(taken.min(fall));
        let copies = totals.copies.saturating_sub(self.totals_at_start.copies);
        let copies = own.copies.max(scale(copies, used.min(taken), taken));

        let spare = self.spare(sample, used, copies);
        // The room for copies grows with what is held.
        let copy_factor = 1.0 + copies as f64 / used.max(1) as f64;
        let joint_slope = self.slope.max(lost as f64 / delivered);
        let steady_slope = self.slope + others_slope.min(MAX_COMPETITORS * self.slope);
        // Measure again after a quarter of what is spare, or sooner: after what the stream reads in
        // half a reaction time, counted as a MiB at least.
        let each_reaction =
            delivered * REACTION_TIME.div_duration_f64(elapsed.max(REACTION_TIME / 8));
        let stride = (spare as f64 / (4.0 * copy_factor * joint_slope))
            .min((each_reaction / 2.0).max(BULK as f64));
        PoolVerdict {
            blame: Some(Blame {
                used,
                allowance: (spare as f64 / (copy_factor * steady_slope)) as u64,
                slope: self.slope,
                joint_slope,
                is_last_chance: left <= self.in_flight + MIN_CUSHION,
            }),
            left,
            stride: (stride as u64).clamp(MIN_STRIDE, MAX_STRIDE),
        }
    }

    /// `fall` is how far the pool is below its highest level during this stream.
    fn update_holders(
        &mut self,
        holders: &[HolderSample],
        streamed: u64,
        fall: u64,
        totals: &mut UsageTotals,
    ) -> HolderTotals {
        /// Only bounds memory: new processes may keep taking turns on one descriptor.
        const MAX_HOLDERS: usize = 1024;
        if self.holders.len() > MAX_HOLDERS {
            self.holders.clear();
        }
        let mut own = HolderTotals::default();
        let mut update = |own: &mut HolderTotals, holder: &HolderSample, fall: u64| {
            let growth = (self.holders.entry((holder.role, holder.id)))
                .or_insert_with(|| HolderGrowth::new(holder));
            own.rise += growth.update(holder, streamed, fall);
            own.held += growth.held;
            own.copies += growth.copies();
            own.is_growing |= growth.is_growing(streamed);
        };
        let (unknown, seen): (Vec<&HolderSample>, _) = holders
            .iter()
            .partition(|it| it.role == HolderRole::Unknown);
        for holder in seen {
            let rest = fall.saturating_sub(own.held);
            update(&mut own, holder, rest);
        }
        totals.seen += own.rise;

        // Split the rest of the fall among all streams' unknown consumers, by what each was sent.
        own.to_unknown = unknown.iter().map(|it| it.intake).sum();
        totals.to_unknown += own.to_unknown.saturating_sub(self.previous.to_unknown);
        let start = self.totals_at_start;
        let rest = fall.saturating_sub(own.held.max(totals.seen.saturating_sub(start.seen)));
        let sent = (totals.to_unknown.saturating_sub(start.to_unknown)).max(own.to_unknown);
        for holder in unknown {
            update(&mut own, holder, scale(rest, holder.intake, sent));
        }
        own
    }

    /// `lost` is what others took since the last measurement, and `crowd` what the other streams
    /// took in their last intervals. Returns what others steadily take per byte of this stream.
    fn record_others(&mut self, lost: u64, crowd: u64, elapsed: Duration, delivered: f64) -> f64 {
        let now = (
            lost as f64 / elapsed.max(REACTION_TIME).as_secs_f64(),
            lost as f64 / delivered,
        );
        // Use the lower of two intervals, so that one `fallocate` does not look like a trend.
        let before = std::mem::replace(&mut self.others, now);
        let drift = now.0.min(before.0) * REACTION_TIME.as_secs_f64();
        // Each other stream reads on until its next measurement. Double that for uneven scheduling.
        self.in_flight = (2 * crowd).max(drift as u64).max(self.in_flight / 2);
        now.1.min(before.1)
    }

    /// What streams may still take from the pool.
    fn spare(&self, sample: &PoolSample, used: u64, copies: u64) -> u64 {
        // If free space was always below the threshold, the kubelet must use another one.
        let threshold = Some(sample.threshold).filter(|&it| it < self.most_left);
        let left = sample.left.saturating_sub(threshold.unwrap_or(0));
        let room = left + used;
        let spare = left.saturating_sub(cushion(room) + copies + self.in_flight);
        match sample.pool {
            ResourcePool::Filesystem(_) => spare,
            _ => spare.min((CEILING.max(room / 100 * CEILING_PERCENT)).saturating_sub(used)),
        }
    }
}

/// Sums over one stream's holders.
#[derive(Default)]
struct HolderTotals {
    held: u64,
    /// Since the last measurement.
    rise: u64,
    copies: u64,
    to_unknown: u64,
    is_growing: bool,
}

/// `amount * some / all`.
fn scale(amount: u64, some: u64, all: u64) -> u64 {
    (u128::from(amount) * u128::from(some) / u128::from(all.max(1))) as u64
}
