//! Drives the judge with simulated hosts, on which streams are measured late, as under eBPF.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use fastrand::Rng;
use guard_common::limits::stream::is_kept;

use super::{
    Blame, HolderMemory, HolderRole, HolderSample, PoolSample, ResourcePool, SharedUsage,
    StreamUsage,
};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const TICK: Duration = Duration::from_millis(1);
/// The least time between two of a stream's requests for a measurement.
const REQUEST_GAP: u64 = 5;
/// How long the BPF programs judge a crowd by themselves.
const CROWD_TICKS: u64 = 100;
const CPUS: usize = 4;

/// What becomes of a stream's bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ByteUse {
    Dropped,
    /// A compressor's tables, of this size, are filled and then reused.
    Tables(u64),
    /// So many eighths of a byte are kept for each.
    Kept(HolderRole, u64),
    /// In a buffer that is copied to one of twice the size whenever it is full.
    Doubled,
}

#[derive(Clone, Copy, Debug)]
struct SimulatedJob {
    byte_use: ByteUse,
    /// `u64::MAX` for a runaway.
    total: u64,
    /// Bytes in a tick on a CPU.
    speed: u64,
    starts: u64,
}

#[derive(Clone, Debug)]
struct SimulatedHost {
    pool: ResourcePool,
    room: u64,
    jobs: Vec<SimulatedJob>,
    /// What a process that reads no stream takes in all, and in each tick.
    neighbour: (u64, u64),
    /// What another takes all at once, and in which tick.
    burst: (u64, u64),
    /// How many ticks a measurement is late.
    lag: u64,
}

#[derive(Default)]
struct SimulatedStream {
    streamed: u64,
    size: HolderMemory,
    usage: Option<StreamUsage>,
    next_at: u64,
    stop_at: Option<u64>,
    requested_at: Option<u64>,
    is_refused: bool,
    was_blamed: bool,
}

struct SimulationResult {
    streams: Vec<SimulatedStream>,
    /// `None` if the pool ran out.
    least_left: Option<u64>,
}

impl SimulatedJob {
    fn size(self, streamed: u64) -> HolderMemory {
        let flat = |now| HolderMemory {
            now,
            peak: now,
            allocated: now,
        };
        match self.byte_use {
            ByteUse::Dropped => flat(0),
            ByteUse::Tables(size) => HolderMemory {
                allocated: size,
                ..flat(size.min(8 * streamed))
            },
            ByteUse::Kept(_, eighths) => flat(streamed / 8 * eighths),
            ByteUse::Doubled => HolderMemory {
                now: streamed,
                peak: streamed.next_power_of_two(),
                allocated: streamed.next_power_of_two(),
            },
        }
    }

    fn role(self) -> HolderRole {
        match self.byte_use {
            ByteUse::Kept(role, _) => role,
            ByteUse::Tables(_) => HolderRole::LaterStage,
            _ => HolderRole::Reader,
        }
    }
}

impl SimulatedHost {
    /// Nothing is ever given back, which is the worst case.
    fn run(&self) -> SimulationResult {
        let (start, mut shared) = (Instant::now(), SharedUsage::default());
        let mut streams: Vec<_> = self
            .jobs
            .iter()
            .map(|_| SimulatedStream::default())
            .collect();
        let mut waiting: Vec<_> = (0..self.jobs.len()).collect();
        let (mut runnable, mut requests) = (VecDeque::new(), VecDeque::new());
        let (mut held, mut least_left, mut crowd_until) = (0, Some(self.room), 0);
        for tick in 0.. {
            runnable.extend(waiting.extract_if(.., |index| self.jobs[*index].starts <= tick));
            if runnable.is_empty() && waiting.is_empty() || least_left.is_none() {
                break;
            }
            let burst = self.burst.0 * u64::from(tick >= self.burst.1);
            let free = self.room - burst - self.neighbour.0.min(self.neighbour.1 * tick);
            let mut note = |needed: u64| least_left = least_left.min(free.checked_sub(needed));
            for _ in 0..CPUS.min(runnable.len()) {
                let index = runnable.pop_front().unwrap();
                let (job, stream) = (self.jobs[index], &mut streams[index]);
                let request = job.speed.min(job.total - stream.streamed);
                let is_in_crowd = tick < crowd_until && job.role() == HolderRole::Reader;
                stream.is_refused = is_in_crowd
                    && is_kept(stream.size.now, stream.streamed, request)
                    || (stream.stop_at).is_some_and(|at| stream.streamed + request >= at);
                if stream.is_refused {
                    note(
                        held + 2 * stream.size.now * u64::from(job.role() == HolderRole::Ancestor),
                    );
                    continue;
                }
                stream.streamed += request;
                let before = std::mem::replace(&mut stream.size, job.size(stream.streamed));
                held += stream.size.now - before.now;
                note(
                    held + (stream.size.peak - stream.size.now)
                        * u64::from(stream.size.peak > before.peak),
                );
                if stream.streamed >= stream.next_at.max(MIB)
                    && stream
                        .requested_at
                        .is_none_or(|at| tick >= at + REQUEST_GAP)
                {
                    stream.requested_at = Some(tick);
                    requests.push_back((tick + self.lag, index));
                }
                runnable.extend((stream.streamed < job.total).then_some(index));
            }
            while let Some((_, index)) = requests.pop_front_if(|it| it.0 <= tick) {
                let (stream, now) = (&mut streams[index], start + TICK * tick as u32);
                let sample = PoolSample {
                    pool: self.pool.clone(),
                    left: free.saturating_sub(held),
                    threshold: 0,
                    holders: vec![HolderSample {
                        role: self.jobs[index].role(),
                        id: index as u32,
                        intake: stream.streamed,
                        size: stream.size,
                    }],
                };
                let verdict = (stream.usage)
                    .get_or_insert_with(|| {
                        StreamUsage::new(&sample, stream.streamed, now, &mut shared)
                    })
                    .judge(&sample, stream.streamed, now, &mut shared);
                stream.next_at = stream.streamed + verdict.stride;
                let stop = verdict.blame.filter(Blame::is_countable);
                stream.stop_at = stop.map(|it| stream.streamed + it.allowance);
                stream.was_blamed |= verdict.blame.is_some();
                if shared.is_crowd_at_margin(&self.pool) {
                    crowd_until = tick + CROWD_TICKS;
                }
            }
        }
        SimulationResult {
            streams,
            least_left,
        }
    }
}

/// Evenly spread over the orders of magnitude.
fn log_uniform(random: &mut Rng, least: u64, most: u64) -> u64 {
    (least as f64 * (most as f64 / least as f64).powf(random.f64())) as u64
}

/// A host with `count` jobs that `job` makes from each one's share of the room.
fn host(
    random: &mut Rng,
    count: u64,
    mut job: impl FnMut(&mut Rng, u64) -> (ByteUse, u64),
) -> SimulatedHost {
    // A stream is not measured at all in its first MiB, nor found to grow before its second.
    let room = log_uniform(random, (64 * MIB).max(count * 24 * MIB), 64 * GIB);
    // From 30 MB/s to 2 GB/s, but slow enough to be seen, and fast enough to end.
    let most = (2 * MIB).min(room / count / 128);
    let speed = log_uniform(random, (32 << 10).max(room >> 15).min(most), most + 1);
    let jobs = (0..count).map(|_| {
        let (byte_use, total) = job(random, room / count);
        SimulatedJob {
            byte_use,
            total,
            speed: random.u64(speed / 2..=speed),
            starts: random.u64(..50),
        }
    });
    SimulatedHost {
        pool: ResourcePool::HostMemory,
        room,
        jobs: jobs.collect(),
        neighbour: (0, 0),
        burst: (0, 0),
        lag: random.u64(..=4),
    }
}

fn for_each_seed(mut property: impl FnMut(&mut Rng, u64)) {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let count = match seed % 6 {
            0..=2 => 1,
            3 | 4 => random.u64(2..=8),
            _ => log_uniform(&mut random, 9, 501),
        };
        property(&mut random, if seed == 5 { 500 } else { count });
    }
}

fn on_a_disk(host: SimulatedHost) -> SimulatedHost {
    SimulatedHost {
        pool: ResourcePool::Filesystem(1),
        ..host
    }
}

#[test]
fn no_runaway_exhausts_its_pool() {
    for_each_seed(|random, count| {
        let byte_uses = [
            ByteUse::Kept(HolderRole::Reader, 8),
            ByteUse::Kept(HolderRole::Reader, 1),
            ByteUse::Kept(HolderRole::LaterStage, 8),
            ByteUse::Kept(HolderRole::LaterStage, 32),
            ByteUse::Kept(HolderRole::Ancestor, 8),
            ByteUse::Kept(HolderRole::Unknown, 8),
            ByteUse::Doubled,
        ];
        let memory = host(random, count, |it, _| {
            (it.choice(byte_uses).unwrap(), u64::MAX)
        });
        let disk = host(random, count, |_, _| {
            (ByteUse::Kept(HolderRole::Files, 8), u64::MAX)
        });
        for mut host in [memory, on_a_disk(disk)] {
            if random.bool() {
                // The neighbour stops before the margin, or it would exhaust the pool by itself.
                host.neighbour = (host.room / 2, host.room / 64);
            }
            let outcome = host.run();
            assert!(outcome.least_left.is_some(), "{host:?}");
            assert!(outcome.streams.iter().all(|it| it.is_refused));
        }
    });
}

#[test]
fn a_crowd_with_a_few_mib_for_each_is_stopped_and_its_bystanders_are_not() {
    for seed in 0..100 {
        let random = &mut Rng::with_seed(seed);
        let (count, speed) = (
            log_uniform(random, 32, 501),
            log_uniform(random, 16 << 10, 128 << 10),
        );
        // They start together, or one after another.
        let gap = random.u64(..=1) * 2 * MIB / speed / CPUS as u64;
        let job = |index: u64| {
            let (byte_use, total) = match index % 8 {
                0 => (ByteUse::Dropped, 8 * MIB),
                _ => (ByteUse::Kept(HolderRole::Reader, 8), u64::MAX),
            };
            SimulatedJob {
                byte_use,
                total,
                speed,
                starts: index * gap,
            }
        };
        let host = SimulatedHost {
            pool: ResourcePool::HostMemory,
            room: count * random.u64(2..=6) * MIB,
            jobs: (0..count).map(job).collect(),
            neighbour: (0, 0),
            burst: (0, 0),
            lag: random.u64(..=4),
        };
        let outcome = host.run();
        assert!(outcome.least_left.is_some(), "seed {seed}");
        for (job, stream) in host.jobs.iter().zip(outcome.streams) {
            assert_eq!(stream.is_refused, job.byte_use != ByteUse::Dropped);
        }
    }
}

#[test]
fn no_job_that_fits_is_refused() {
    for_each_seed(|random, count| {
        // What a crowd takes between two of one member's measurements is part of the margin.
        let part = |share: u64| match count {
            1 => share / 100 * 85,
            _ => share / 100 * 70,
        };
        let memory = host(random, count, |random, share| {
            let kept = part(share).min(3 * GIB / count);
            let jobs = [
                (ByteUse::Kept(HolderRole::Reader, 8), kept),
                (ByteUse::Kept(HolderRole::LaterStage, 8), kept),
                (ByteUse::Kept(HolderRole::LaterStage, 1), 8 * kept),
                (ByteUse::Kept(HolderRole::Ancestor, 8), kept / 3),
                (ByteUse::Tables(kept / 2), share),
                (ByteUse::Doubled, kept / 3),
                (ByteUse::Dropped, 2 * share),
            ];
            random.choice(jobs).unwrap()
        });
        let disk = host(random, count, |_, share| {
            (ByteUse::Kept(HolderRole::Files, 8), part(share))
        });
        for host in [memory, on_a_disk(disk)] {
            let refused = host.run().streams.iter().position(|it| it.is_refused);
            assert_eq!(refused, None, "{host:?}");
        }
    });
}

#[test]
fn a_job_that_fits_beside_a_sudden_or_a_faster_one_is_not_refused() {
    for_each_seed(|random, _| {
        let writer = |total| (ByteUse::Kept(HolderRole::Files, 8), total);
        let mut host = on_a_disk(host(random, 1, |_, room| writer(room / 5)));
        let (job, most) = (host.jobs[0], host.room / 5 * 3);
        let midway = job.starts + random.u64(..=job.total / job.speed);
        let sudden = SimulatedHost {
            burst: (most, midway),
            ..host.clone()
        };
        host.jobs[0].speed /= 32;
        host.jobs.push(SimulatedJob {
            total: most,
            starts: 32 * midway,
            ..job
        });
        for host in [sudden, host] {
            assert!(
                host.run().streams.iter().all(|it| !it.is_refused),
                "{host:?}"
            );
        }
    });
}

#[test]
fn no_neighbour_is_blamed_on_a_stream() {
    for_each_seed(|random, count| {
        let mut host = host(random, count, |_, share| (ByteUse::Dropped, share));
        host.neighbour = (
            host.room - MIB,
            log_uniform(random, host.room / 256, host.room / 4),
        );
        let is_blamed = |host: &SimulatedHost| host.run().streams.iter().any(|it| it.was_blamed);
        assert!(!is_blamed(&host), "{host:?}");

        // Nor is a stream blamed for a runaway beside it.
        host.neighbour = (0, 0);
        host.jobs[0].byte_use = ByteUse::Kept(HolderRole::Reader, 8);
        host.jobs[0].total = u64::MAX;
        let streams = host.run().streams;
        assert!(streams[0].is_refused && !streams[1..].iter().any(|it| it.was_blamed));
    });
}

#[test]
fn a_holder_that_has_stopped_growing_is_not_refused_for_what_others_take() {
    let compressor = SimulatedJob {
        byte_use: ByteUse::Tables(77 * MIB),
        total: GIB,
        speed: 128 << 10,
        starts: 0,
    };
    let host = SimulatedHost {
        pool: ResourcePool::Cgroup("/job".into()),
        room: 200 * MIB,
        jobs: vec![compressor],
        neighbour: (122 * MIB, 32 << 10),
        burst: (0, 0),
        lag: 2,
    };
    let outcome = host.run();
    assert_eq!(outcome.least_left, Some(MIB));
    assert_eq!(outcome.streams[0].streamed, GIB);
}

#[test]
fn a_runaway_on_a_large_host_leaves_most_of_it() {
    let runaway = SimulatedJob {
        byte_use: ByteUse::Kept(HolderRole::LaterStage, 8),
        total: u64::MAX,
        speed: 8 * MIB,
        starts: 0,
    };
    for (room, taken) in [(8, 4), (100, 30)] {
        let host = SimulatedHost {
            pool: ResourcePool::HostMemory,
            room: room * GIB,
            jobs: vec![runaway],
            neighbour: (0, 0),
            burst: (0, 0),
            lag: 2,
        };
        assert_eq!((host.run().streams[0].streamed + GIB / 2) / GIB, taken);
    }
}

#[test]
fn a_threshold_applies_only_if_it_had_not_been_passed() {
    let stops_with = |room: u64| {
        let (mut shared, mut usage, now) = (SharedUsage::default(), None, Instant::now());
        (1..).map(|step| step * MIB).find_map(|streamed| {
            let size = HolderMemory {
                now: streamed,
                ..HolderMemory::default()
            };
            let sample = PoolSample {
                pool: ResourcePool::Filesystem(1),
                left: room - streamed,
                threshold: 150 * MIB,
                holders: vec![HolderSample {
                    role: HolderRole::Files,
                    id: 1,
                    intake: streamed,
                    size,
                }],
            };
            let verdict = usage
                .get_or_insert_with(|| StreamUsage::new(&sample, streamed, now, &mut shared))
                .judge(&sample, streamed, now, &mut shared);
            (verdict.blame?.allowance == 0).then_some(sample.left / MIB)
        })
    };
    assert_eq!(stops_with(951 * MIB), Some(200));
    assert_eq!(stops_with(129 * MIB), Some(8));
}
