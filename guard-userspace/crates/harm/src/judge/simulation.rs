//! Drives the judge with simulated hosts, on which streams are measured late, as under eBPF.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use fastrand::Rng;
use guard_common::limits::stream::is_kept;

use super::{Account, Blame, Holding, Ledger, Pool, Role, Size, Supply};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const TICK: Duration = Duration::from_millis(1);
/// The least time between two of a stream's requests for a measurement.
const NOTICE_GAP: u64 = 5;
/// How long the hooks judge a crowd by themselves.
const CROWD_TICKS: u64 = 100;
const CPUS: usize = 4;

/// What becomes of a stream's bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Dropped,
    /// A compressor's tables, of this size, are filled and then reused.
    Tables(u64),
    /// So many eighths of a byte are kept for each.
    Kept(Role, u64),
    /// In a buffer that is copied to one of twice the size whenever it is full.
    Doubled,
}

#[derive(Clone, Copy, Debug)]
struct Job {
    fate: Fate,
    /// `u64::MAX` for a runaway.
    total: u64,
    /// Bytes in a tick on a CPU.
    speed: u64,
    starts: u64,
}

#[derive(Clone, Debug)]
struct Host {
    pool: Pool,
    room: u64,
    jobs: Vec<Job>,
    /// What a process that reads no stream takes in all, and in each tick.
    neighbour: (u64, u64),
    /// What another takes all at once, and in which tick.
    leap: (u64, u64),
    /// How many ticks a measurement is late.
    lag: u64,
}

#[derive(Default)]
struct Stream {
    streamed: u64,
    size: Size,
    account: Option<Account>,
    next_at: u64,
    stop_at: Option<u64>,
    noticed: Option<u64>,
    is_refused: bool,
    was_blamed: bool,
}

struct Outcome {
    streams: Vec<Stream>,
    /// `None` if the pool ran out.
    least_left: Option<u64>,
}

impl Job {
    fn size(self, streamed: u64) -> Size {
        let flat = |now| Size {
            now,
            peak: now,
            allocated: now,
        };
        match self.fate {
            Fate::Dropped => flat(0),
            Fate::Tables(size) => Size {
                allocated: size,
                ..flat(size.min(8 * streamed))
            },
            Fate::Kept(_, eighths) => flat(streamed / 8 * eighths),
            Fate::Doubled => Size {
                now: streamed,
                peak: streamed.next_power_of_two(),
                allocated: streamed.next_power_of_two(),
            },
        }
    }

    fn role(self) -> Role {
        match self.fate {
            Fate::Kept(role, _) => role,
            Fate::Tables(_) => Role::Stage,
            _ => Role::Reader,
        }
    }
}

impl Host {
    /// Nothing is ever given back, which is the worst case.
    fn run(&self) -> Outcome {
        let (start, mut ledger) = (Instant::now(), Ledger::default());
        let mut streams: Vec<_> = self.jobs.iter().map(|_| Stream::default()).collect();
        let mut waiting: Vec<_> = (0..self.jobs.len()).collect();
        let (mut runnable, mut notices) = (VecDeque::new(), VecDeque::new());
        let (mut held, mut least_left, mut crowd_until) = (0, Some(self.room), 0);
        for tick in 0.. {
            runnable.extend(waiting.extract_if(.., |index| self.jobs[*index].starts <= tick));
            if runnable.is_empty() && waiting.is_empty() || least_left.is_none() {
                break;
            }
            let leap = self.leap.0 * u64::from(tick >= self.leap.1);
            let free = self.room - leap - self.neighbour.0.min(self.neighbour.1 * tick);
            let mut note = |needed: u64| least_left = least_left.min(free.checked_sub(needed));
            for _ in 0..CPUS.min(runnable.len()) {
                let index = runnable.pop_front().unwrap();
                let (job, stream) = (self.jobs[index], &mut streams[index]);
                let request = job.speed.min(job.total - stream.streamed);
                let is_in_crowd = tick < crowd_until && job.role() == Role::Reader;
                stream.is_refused = is_in_crowd
                    && is_kept(stream.size.now, stream.streamed, request)
                    || (stream.stop_at).is_some_and(|at| stream.streamed + request >= at);
                if stream.is_refused {
                    note(held + 2 * stream.size.now * u64::from(job.role() == Role::Harness));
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
                    && stream.noticed.is_none_or(|at| tick >= at + NOTICE_GAP)
                {
                    stream.noticed = Some(tick);
                    notices.push_back((tick + self.lag, index));
                }
                runnable.extend((stream.streamed < job.total).then_some(index));
            }
            while let Some((_, index)) = notices.pop_front_if(|it| it.0 <= tick) {
                let (stream, now) = (&mut streams[index], start + TICK * tick as u32);
                let supply = Supply {
                    pool: self.pool.clone(),
                    left: free.saturating_sub(held),
                    threshold: 0,
                    holdings: vec![Holding {
                        role: self.jobs[index].role(),
                        process: index as u32,
                        intake: stream.streamed,
                        size: stream.size,
                    }],
                };
                let verdict = (stream.account)
                    .get_or_insert_with(|| {
                        Account::open(&supply, stream.streamed, now, &mut ledger)
                    })
                    .judge(&supply, stream.streamed, now, &mut ledger);
                stream.next_at = stream.streamed + verdict.stride;
                let stop = verdict.blame.filter(Blame::is_countable);
                stream.stop_at = stop.map(|it| stream.streamed + it.allowance);
                stream.was_blamed |= verdict.blame.is_some();
                if ledger.is_overrun(&self.pool) {
                    crowd_until = tick + CROWD_TICKS;
                }
            }
        }
        Outcome {
            streams,
            least_left,
        }
    }
}

/// Evenly spread over the orders of magnitude.
fn about(random: &mut Rng, least: u64, most: u64) -> u64 {
    (least as f64 * (most as f64 / least as f64).powf(random.f64())) as u64
}

/// A host with `count` jobs that `job` makes from each one's share of the room.
fn host(random: &mut Rng, count: u64, mut job: impl FnMut(&mut Rng, u64) -> (Fate, u64)) -> Host {
    // A stream is not measured at all in its first MiB, nor found to grow before its second.
    let room = about(random, (64 * MIB).max(count * 24 * MIB), 64 * GIB);
    // From 30 MB/s to 2 GB/s, but slow enough to be seen, and fast enough to end.
    let most = (2 * MIB).min(room / count / 128);
    let speed = about(random, (32 << 10).max(room >> 15).min(most), most + 1);
    let jobs = (0..count).map(|_| {
        let (fate, total) = job(random, room / count);
        Job {
            fate,
            total,
            speed: random.u64(speed / 2..=speed),
            starts: random.u64(..50),
        }
    });
    Host {
        pool: Pool::HostMemory,
        room,
        jobs: jobs.collect(),
        neighbour: (0, 0),
        leap: (0, 0),
        lag: random.u64(..=4),
    }
}

fn for_each_seed(mut property: impl FnMut(&mut Rng, u64)) {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let count = match seed % 6 {
            0..=2 => 1,
            3 | 4 => random.u64(2..=8),
            _ => about(&mut random, 9, 501),
        };
        property(&mut random, if seed == 5 { 500 } else { count });
    }
}

fn on_a_disk(host: Host) -> Host {
    Host {
        pool: Pool::Filesystem(1),
        ..host
    }
}

#[test]
fn no_runaway_reaches_the_end() {
    for_each_seed(|random, count| {
        let fates = [
            Fate::Kept(Role::Reader, 8),
            Fate::Kept(Role::Reader, 1),
            Fate::Kept(Role::Stage, 8),
            Fate::Kept(Role::Stage, 32),
            Fate::Kept(Role::Harness, 8),
            Fate::Kept(Role::Unseen, 8),
            Fate::Doubled,
        ];
        let memory = host(random, count, |it, _| (it.choice(fates).unwrap(), u64::MAX));
        let disk = host(random, count, |_, _| (Fate::Kept(Role::Files, 8), u64::MAX));
        for mut host in [memory, on_a_disk(disk)] {
            if random.bool() {
                // It is done before the margin is reached, or the end would be its own doing.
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
        let (count, speed) = (about(random, 32, 501), about(random, 16 << 10, 128 << 10));
        // They start together, or one after another.
        let gap = random.u64(..=1) * 2 * MIB / speed / CPUS as u64;
        let job = |index: u64| {
            let (fate, total) = match index % 8 {
                0 => (Fate::Dropped, 8 * MIB),
                _ => (Fate::Kept(Role::Reader, 8), u64::MAX),
            };
            Job {
                fate,
                total,
                speed,
                starts: index * gap,
            }
        };
        let host = Host {
            pool: Pool::HostMemory,
            room: count * random.u64(2..=6) * MIB,
            jobs: (0..count).map(job).collect(),
            neighbour: (0, 0),
            leap: (0, 0),
            lag: random.u64(..=4),
        };
        let outcome = host.run();
        assert!(outcome.least_left.is_some(), "seed {seed}");
        for (job, stream) in host.jobs.iter().zip(outcome.streams) {
            assert_eq!(stream.is_refused, job.fate != Fate::Dropped);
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
                (Fate::Kept(Role::Reader, 8), kept),
                (Fate::Kept(Role::Stage, 8), kept),
                (Fate::Kept(Role::Stage, 1), 8 * kept),
                (Fate::Kept(Role::Harness, 8), kept / 3),
                (Fate::Tables(kept / 2), share),
                (Fate::Doubled, kept / 3),
                (Fate::Dropped, 2 * share),
            ];
            random.choice(jobs).unwrap()
        });
        let disk = host(random, count, |_, share| {
            (Fate::Kept(Role::Files, 8), part(share))
        });
        for host in [memory, on_a_disk(disk)] {
            let refused = host.run().streams.iter().position(|it| it.is_refused);
            assert_eq!(refused, None, "{host:?}");
        }
    });
}

#[test]
fn a_job_that_fits_beside_a_sudden_or_a_faster_one_is_whole() {
    for_each_seed(|random, _| {
        let writer = |total| (Fate::Kept(Role::Files, 8), total);
        let mut host = on_a_disk(host(random, 1, |_, room| writer(room / 5)));
        let (job, most) = (host.jobs[0], host.room / 5 * 3);
        let midway = job.starts + random.u64(..=job.total / job.speed);
        let sudden = Host {
            leap: (most, midway),
            ..host.clone()
        };
        host.jobs[0].speed /= 32;
        host.jobs.push(Job {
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
        let mut host = host(random, count, |_, share| (Fate::Dropped, share));
        host.neighbour = (
            host.room - MIB,
            about(random, host.room / 256, host.room / 4),
        );
        let is_blamed = |host: &Host| host.run().streams.iter().any(|it| it.was_blamed);
        assert!(!is_blamed(&host), "{host:?}");

        // Nor is a runaway beside it.
        host.neighbour = (0, 0);
        host.jobs[0].fate = Fate::Kept(Role::Reader, 8);
        host.jobs[0].total = u64::MAX;
        let streams = host.run().streams;
        assert!(streams[0].is_refused && !streams[1..].iter().any(|it| it.was_blamed));
    });
}

#[test]
fn a_holder_that_has_stopped_growing_is_not_refused_for_what_others_take() {
    let compressor = Job {
        fate: Fate::Tables(77 * MIB),
        total: GIB,
        speed: 128 << 10,
        starts: 0,
    };
    let host = Host {
        pool: Pool::Cgroup("/job".into()),
        room: 200 * MIB,
        jobs: vec![compressor],
        neighbour: (122 * MIB, 32 << 10),
        leap: (0, 0),
        lag: 2,
    };
    let outcome = host.run();
    assert_eq!(outcome.least_left, Some(MIB));
    assert_eq!(outcome.streams[0].streamed, GIB);
}

#[test]
fn a_runaway_on_a_large_host_leaves_most_of_it() {
    let runaway = Job {
        fate: Fate::Kept(Role::Stage, 8),
        total: u64::MAX,
        speed: 8 * MIB,
        starts: 0,
    };
    for (room, taken) in [(8, 4), (100, 30)] {
        let host = Host {
            pool: Pool::HostMemory,
            room: room * GIB,
            jobs: vec![runaway],
            neighbour: (0, 0),
            leap: (0, 0),
            lag: 2,
        };
        assert_eq!((host.run().streams[0].streamed + GIB / 2) / GIB, taken);
    }
}

#[test]
fn a_threshold_holds_only_if_it_had_not_been_passed() {
    let stops_with = |room: u64| {
        let (mut ledger, mut account, now) = (Ledger::default(), None, Instant::now());
        (1..).map(|step| step * MIB).find_map(|streamed| {
            let size = Size {
                now: streamed,
                ..Size::default()
            };
            let supply = Supply {
                pool: Pool::Filesystem(1),
                left: room - streamed,
                threshold: 150 * MIB,
                holdings: vec![Holding {
                    role: Role::Files,
                    process: 1,
                    intake: streamed,
                    size,
                }],
            };
            let verdict = account
                .get_or_insert_with(|| Account::open(&supply, streamed, now, &mut ledger))
                .judge(&supply, streamed, now, &mut ledger);
            (verdict.blame?.allowance == 0).then_some(supply.left / MIB)
        })
    };
    assert_eq!(stops_with(951 * MIB), Some(200));
    assert_eq!(stops_with(129 * MIB), Some(8));
}
