//! Decides how much more a stream may take, from measurements alone. It needs no kernel.
//!
//! A stream is to blame only while something that [holds](Holding) its bytes is growing.
//! Such a stream is a runaway once no more than a margin is left of a [`Pool`] that it draws on.

mod crowd;
mod growth;
#[cfg(test)]
mod simulation;

use std::{
    collections::HashMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use guard_common::limits::stream::{BULK, NOISE, PAUSE_NS};

pub use self::growth::{Holding, Role, Size};
use self::{crowd::Crowd, growth::Growth};

/// How long a refusal may take: the hooks ask for a measurement every 5 ms at most, the watcher
/// looks every 4 ms, and the answer may have to wait for the next turn.
const REACTION: Duration = Duration::from_millis(10);
/// A stream is seen to grow by its second MiB, and the kernel's counters lag by as much again.
const LEAST_CUSHION: u64 = 4 * BULK;
/// Logs, databases and page cache need some room, in proportion to what the machine was given.
/// This is about what ext4 keeps for root, and less than a build or an update takes.
const CUSHION_PARTS: u64 = 16;
const MOST_CUSHION: u64 = 1 << 30;
/// On a large host, a runaway would push out everyone's page cache long before memory ran out.
/// So streams may hold this much, or this part of the room if that is more.
const CEILING: u64 = 4 << 30;
const CEILING_PER_CENT: u64 = 30;
/// Streams of other runs are in no ledger of ours. This many may be taking what one does.
const MOST_RIVALS: f64 = 8.0;
/// Some readers skip or drop the start of a stream, and then keep the rest.
const LONGEST_STRIDE: u64 = 256 << 20;

/// What can run out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Pool {
    HostMemory,
    Cgroup(PathBuf),
    /// By its device number.
    Filesystem(u64),
}

/// One pool, as one stream finds it.
#[derive(Debug)]
pub struct Supply {
    pub pool: Pool,
    pub left: u64,
    /// With less than this left, something else goes wrong, as when a kubelet evicts pods.
    pub threshold: u64,
    /// Whoever takes from it for the stream's bytes.
    pub holdings: Vec<Holding>,
}

/// What all streams together have taken from each pool.
#[derive(Default)]
pub struct Ledger {
    pools: HashMap<Pool, Page>,
    accounts: u64,
}

struct Page {
    used: Instant,
    draw: Draw,
    /// By account: when it was last measured, and what it had taken since the time before.
    steps: HashMap<u64, (Instant, u64)>,
    crowd: Crowd,
}

/// Running totals, of which only differences mean anything.
#[derive(Clone, Copy, Default)]
struct Draw {
    taken: u64,
    /// What the holders will need besides, to copy what they have.
    copies: u64,
    /// What holders that can be seen have taken, and how much has gone to ends that cannot.
    seen: u64,
    to_unseen: u64,
}

/// One stream's standing with one pool.
pub struct Account {
    number: u64,
    holders: HashMap<(Role, u32), Growth>,
    /// The most that has been left since the stream began.
    most_left: u64,
    first_draw: Draw,
    last: Last,
    /// What its holders take for each byte that it delivers.
    slope: f64,
    /// What others may take before a refusal bites.
    in_flight: u64,
    /// What others took in the last interval: each second, and for each byte that it delivered.
    others: (f64, f64),
}

/// The previous measurement.
struct Last {
    at: Instant,
    streamed: u64,
    left: u64,
    copies: u64,
    to_unseen: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Verdict {
    /// `None` while nothing that holds the stream's bytes is growing.
    pub blame: Option<Blame>,
    pub left: u64,
    /// How many bytes the stream may deliver before it is measured again.
    pub stride: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Blame {
    /// What it and the other streams on the pool have taken since it began.
    pub used: u64,
    /// How many more bytes it may deliver before it is a runaway.
    pub allowance: u64,
    /// What leaves the pool for each of its bytes, by its own doing and in all.
    pub slope: f64,
    pub joint_slope: f64,
    /// The pool will be gone before a later refusal could bite.
    pub is_last_chance: bool,
}

impl Blame {
    /// The hooks can only count a byte for a byte, which would overstate a filter.
    pub fn is_countable(&self) -> bool {
        self.slope >= 0.5 || self.allowance == 0
    }
}

impl Ledger {
    /// Whether a crowd had taken this pool down to its margin, at the last measurement.
    pub fn is_overrun(&self, pool: &Pool) -> bool {
        self.pools
            .get(pool)
            .is_some_and(|it| it.crowd.is_at_margin())
    }

    fn page(&mut self, pool: &Pool, now: Instant) -> &mut Page {
        if !self.pools.contains_key(pool) {
            self.pools.retain(|_, page| is_recent(page.used, now));
        }
        let page = self.pools.entry(pool.clone()).or_insert_with(|| Page {
            used: now,
            draw: Draw::default(),
            steps: HashMap::new(),
            crowd: Crowd::default(),
        });
        page.used = now;
        page
    }
}

/// Whether a stream that was measured `then` may still live.
fn is_recent(then: Instant, now: Instant) -> bool {
    now < then + 6 * Duration::from_nanos(PAUSE_NS)
}

impl Account {
    pub fn open(supply: &Supply, streamed: u64, now: Instant, ledger: &mut Ledger) -> Self {
        let page = ledger.page(&supply.pool, now);
        page.steps.retain(|_, step| is_recent(step.0, now));
        let draw = page.draw;
        ledger.accounts += 1;
        Self {
            number: ledger.accounts,
            holders: HashMap::new(),
            most_left: supply.left,
            first_draw: draw,
            last: Last {
                at: now,
                streamed,
                left: supply.left,
                copies: 0,
                to_unseen: 0,
            },
            slope: 0.0,
            in_flight: 0,
            others: (0.0, 0.0),
        }
    }

    pub fn judge(
        &mut self,
        supply: &Supply,
        streamed: u64,
        now: Instant,
        ledger: &mut Ledger,
    ) -> Verdict {
        let left = supply.left;
        self.most_left = self.most_left.max(left);
        let fall = self.most_left - left;
        let page = ledger.page(&supply.pool, now);
        page.crowd.note(self.number, self.most_left, left, now);
        let Page { draw, steps, .. } = page;
        let own = self.follow_holders(&supply.holdings, streamed, fall, draw);
        draw.taken += own.rise;
        draw.copies += own.copies.saturating_sub(self.last.copies);
        let last = Last {
            at: now,
            streamed,
            left,
            copies: own.copies.max(self.last.copies),
            to_unseen: own.to_unseen,
        };
        let (before, draw) = (std::mem::replace(&mut self.last, last), *draw);

        let delivered = streamed.saturating_sub(before.streamed).max(1) as f64;
        let elapsed = now.saturating_duration_since(before.at);
        if own.rise != 0 {
            // One interval may hold a leap, which says nothing of the next byte.
            let overall = own.held as f64 / streamed.max(1) as f64;
            self.slope = (own.rise as f64 / delivered).min(overall.max(1.0));
        }
        let lost = before.left.saturating_sub(left);
        steps.remove(&self.number);
        let rivals = steps.values().filter(|step| step.0 >= before.at);
        let crowd = lost.min(rivals.map(|step| step.1).sum());
        steps.insert(self.number, (now, own.rise));
        let others_slope =
            self.note_others(lost.saturating_sub(own.rise), crowd, elapsed, delivered);

        if !own.is_growing {
            let stride = (streamed / 2).min(left / CUSHION_PARTS);
            return Verdict {
                blame: None,
                left,
                stride: stride.clamp(2 * NOISE, LONGEST_STRIDE),
            };
        }
        // The other streams may have ended, and given it all back.
        let taken = draw.taken.saturating_sub(self.first_draw.taken);
        let used = own.held.max(taken.min(fall));
        let copies = draw.copies.saturating_sub(self.first_draw.copies);
        let copies = own.copies.max(part(copies, used.min(taken), taken));

        let spare = self.spare(supply, used, copies);
        // The room for copies grows with what is held.
        let burden = 1.0 + copies as f64 / used.max(1) as f64;
        let joint_slope = self.slope.max(lost as f64 / delivered);
        let steady_slope = self.slope + others_slope.min(MOST_RIVALS * self.slope);
        let each_reaction = delivered * REACTION.div_duration_f64(elapsed.max(REACTION / 8));
        let stride = (spare as f64 / (4.0 * burden * joint_slope))
            .min((each_reaction / 2.0).max(BULK as f64));
        Verdict {
            blame: Some(Blame {
                used,
                allowance: (spare as f64 / (burden * steady_slope)) as u64,
                slope: self.slope,
                joint_slope,
                is_last_chance: left <= self.in_flight + LEAST_CUSHION,
            }),
            left,
            stride: (stride as u64).clamp(NOISE, LONGEST_STRIDE),
        }
    }

    fn follow_holders(
        &mut self,
        holdings: &[Holding],
        streamed: u64,
        fall: u64,
        draw: &mut Draw,
    ) -> Totals {
        /// Processes may take turns on one descriptor for ever.
        const MOST_HOLDERS: usize = 1024;
        if self.holders.len() > MOST_HOLDERS {
            self.holders.clear();
        }
        let mut totals = Totals::default();
        let mut follow = |totals: &mut Totals, holding: &Holding, fall: u64| {
            let growth = (self.holders.entry((holding.role, holding.process)))
                .or_insert_with(|| Growth::new(holding));
            totals.rise += growth.follow(holding, streamed, fall);
            totals.held += growth.held();
            totals.copies += growth.copies();
            totals.is_growing |= growth.is_growing(streamed);
        };
        let (unseen, seen): (Vec<&Holding>, _) =
            holdings.iter().partition(|it| it.role == Role::Unseen);
        for holding in seen {
            let rest = fall.saturating_sub(totals.held);
            follow(&mut totals, holding, rest);
        }
        draw.seen += totals.rise;

        // The unseen ends of all streams share the rest, by how much each was sent.
        totals.to_unseen = unseen.iter().map(|it| it.intake).sum();
        draw.to_unseen += totals.to_unseen.saturating_sub(self.last.to_unseen);
        let seen = draw.seen.saturating_sub(self.first_draw.seen);
        let rest = fall.saturating_sub(totals.held.max(seen));
        let sent = (draw.to_unseen.saturating_sub(self.first_draw.to_unseen)).max(totals.to_unseen);
        for holding in unseen {
            follow(&mut totals, holding, part(rest, holding.intake, sent));
        }
        totals
    }

    /// Others have taken `lost` since the last measurement, and the other streams `crowd` in their
    /// last steps. Returns what others go on taking for each of this stream's bytes.
    fn note_others(&mut self, lost: u64, crowd: u64, elapsed: Duration, delivered: f64) -> f64 {
        let now = (
            lost as f64 / elapsed.max(REACTION).as_secs_f64(),
            lost as f64 / delivered,
        );
        // One leap, as by `fallocate`, says nothing of the next moment.
        let before = std::mem::replace(&mut self.others, now);
        let drift = now.0.min(before.0) * REACTION.as_secs_f64();
        // Each of a crowd reads on until its own next measurement, and turns are not even.
        self.in_flight = (2 * crowd).max(drift as u64).max(self.in_flight / 2);
        now.1.min(before.1)
    }

    /// What streams may still take from the pool.
    fn spare(&self, supply: &Supply, used: u64, copies: u64) -> u64 {
        // A threshold that had been passed already is not the one in force.
        let threshold = Some(supply.threshold).filter(|&it| it < self.most_left);
        let left = supply.left.saturating_sub(threshold.unwrap_or(0));
        let room = left + used;
        let spare = left.saturating_sub(cushion(room) + copies + self.in_flight);
        match supply.pool {
            Pool::Filesystem(_) => spare,
            _ => spare.min((CEILING.max(room / 100 * CEILING_PER_CENT)).saturating_sub(used)),
        }
    }
}

/// Of all of one stream's holders.
#[derive(Default)]
struct Totals {
    held: u64,
    /// Since the last measurement.
    rise: u64,
    copies: u64,
    to_unseen: u64,
    is_growing: bool,
}

/// `room` is what would be left without the streams.
pub fn cushion(room: u64) -> u64 {
    (room / CUSHION_PARTS).clamp(LEAST_CUSHION, MOST_CUSHION)
}

/// `amount * some / all`.
fn part(amount: u64, some: u64, all: u64) -> u64 {
    (u128::from(amount) * u128::from(some) / u128::from(all.max(1))) as u64
}
