//! Decides, from numbers alone, whether a process of the run is about to use up a pool of memory.
//!
//! The run's sizes are noted each time that the pool falls by a step. So blame goes by who took
//! the last few steps, whether that took a millisecond or a day.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

const MIB: u64 = 1 << 20;
const STEPS_IN_RESERVE: u64 = 4;
const MAX_MARKS: usize = 8;
/// The run must hold a quarter of what is in use, or this much. Otherwise others have filled the pool.
const LARGE_RUN: u64 = 2048 * MIB;
/// In bytes a second. One core of a recent server touches huge pages at two thirds of this.
const ASSUMED_RATE: u64 = 48 * 1024 * MIB;
/// From one look at the pool until a process has stopped, if the caller is on time.
const REACTION: Duration = Duration::from_millis(3);
/// Speed adds at most the pool divided by this to a threshold, and thrice that to the first. So a
/// job that stays under 85% of the pool is never touched.
const MAX_LEAD_DIVISOR: u64 = 27;
const MIN_GAP: Duration = Duration::from_millis(1);
const MAX_GAP: Duration = Duration::from_millis(100);
/// A pool that has not fallen by a step for `CALM` is looked at no more often than this.
const MIN_CALM_GAP: Duration = Duration::from_millis(4);
const CALM: Duration = Duration::from_secs(1);

/// The bytes that each process holds, by its pid.
pub type ProcessSizes = HashMap<u32, u64>;

#[derive(Clone, Copy, Debug)]
pub struct PoolLevel {
    pub total: u64,
    pub left: u64,
    pub reserve: u64,
    step: u64,
}

/// How close the pool is to running out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// There is still time to cut one long `read` short, which is the fastest way to fill memory.
    Early,
    /// There is still time to find a read and fail it.
    Near,
    /// There is just time to end a process before the reserve is reached.
    AtReserve,
    /// Half of the reserve is going too.
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Culprit {
    pub pid: u32,
    pub size: u64,
    pub severity: Severity,
    /// Growth by less than this may be noise.
    pub least_growth: u64,
}

struct Mark {
    at: Instant,
    left: u64,
    sizes: ProcessSizes,
}

#[derive(Default)]
pub struct Descent {
    /// Oldest first. Each has at least a step less left than the one before.
    marks: VecDeque<Mark>,
    /// The sizes at the last look, if the pool was nearly out then.
    previous: Option<ProcessSizes>,
    /// In bytes a second, over the last step.
    pub rate: u64,
    pub is_calm: bool,
}

impl PoolLevel {
    /// A host stalls well before its last page, as it evicts the code that it runs.
    pub fn of_host(total: u64, left: u64) -> Self {
        Self::new(total, left, (total / 32).clamp(8 * MIB, 512 * MIB))
    }

    pub fn of_cgroup(total: u64, left: u64) -> Self {
        Self::new(total, left, (total / 64).clamp(2 * MIB, 256 * MIB))
    }

    fn new(total: u64, left: u64, reserve: u64) -> Self {
        Self {
            total,
            left,
            reserve,
            step: reserve / STEPS_IN_RESERVE,
        }
    }

    pub fn with_reserve(self, reserve: Option<u64>) -> Self {
        Self {
            reserve: reserve.unwrap_or(self.reserve),
            ..self
        }
    }

    /// How much is left when each severity begins. `lead` is what goes while the caller reacts.
    fn threshold(self, severity: Severity, lead: u64) -> u64 {
        let half = (self.step * STEPS_IN_RESERVE).min(self.reserve) / 2;
        match severity {
            Severity::Early => self.reserve + 3 * lead,
            Severity::Near => self.reserve + 2 * lead,
            Severity::AtReserve => self.reserve + lead,
            Severity::Last => self.reserve - half + lead,
        }
    }
}

impl Descent {
    /// Returns the process to stop, if any, and how soon to look again.
    pub fn update(
        &mut self,
        level: PoolLevel,
        now: Instant,
        lateness: Duration,
        read_sizes: &mut impl FnMut() -> ProcessSizes,
    ) -> (Option<Culprit>, Duration) {
        // Memory that came back was not lost. Half a step allows for the counters' jitter.
        (self.marks).retain(|mark| mark.left + level.step / 2 >= level.left);
        let recent = self.mark_a_step_above(level);
        let is_calm = recent.is_none_or(|it| now >= it.at + CALM);
        let rate = recent.map_or(0, |it| {
            ((it.left - level.left) as f64 / (now - it.at).max(MIN_GAP).as_secs_f64()) as u64
        });
        (self.rate, self.is_calm) = (rate, is_calm);
        let lead = (self.rate as f64 * (REACTION + 2 * lateness).as_secs_f64()) as u64;
        let lead = lead.min(level.total / MAX_LEAD_DIVISOR);
        let spare = (level.left).saturating_sub(level.threshold(Severity::Early, lead));

        let is_new_step = (self.marks.back()).is_none_or(|it| it.left >= level.left + level.step);
        let sizes = (is_new_step || spare < level.step).then(&mut *read_sizes);
        let severity = [
            Severity::Last,
            Severity::AtReserve,
            Severity::Near,
            Severity::Early,
        ]
        .into_iter()
        .find(|&it| level.left <= level.threshold(it, lead));
        let culprit = (severity.zip(sizes.as_ref()))
            .and_then(|(severity, sizes)| self.blame(level, severity, sizes));
        self.previous = sizes.clone().filter(|_| spare < level.step);
        if let Some(sizes) = sizes.filter(|_| is_new_step) {
            self.marks
                .drain(..self.marks.len().saturating_sub(MAX_MARKS - 1));
            self.marks.push_back(Mark {
                at: now,
                left: level.left,
                sizes,
            });
        }

        let fastest = ASSUMED_RATE.max(self.rate.saturating_mul(4));
        let least_gap = if is_calm { MIN_CALM_GAP } else { MIN_GAP };
        let gap = Duration::from_secs_f64(spare as f64 / fastest as f64);
        (culprit, gap.clamp(least_gap, MAX_GAP))
    }

    /// Whether the pool was within a step of the first threshold, at the last look.
    pub fn is_near(&self) -> bool {
        self.previous.is_some()
    }

    fn mark_a_step_above(&self, level: PoolLevel) -> Option<&Mark> {
        (self.marks.iter()).rfind(|it| it.left >= level.left + level.step)
    }

    fn blame(&self, level: PoolLevel, severity: Severity, sizes: &ProcessSizes) -> Option<Culprit> {
        let recent = self.mark_a_step_above(level)?;
        // A new process counts from its size at first sight, since a fork shares its parent's pages.
        let first_size = |pid: &u32| {
            let first = self.marks.iter().find_map(|mark| mark.sizes.get(pid));
            *first.unwrap_or(&sizes[pid])
        };
        let newcomers = sizes.keys().filter(|it| !recent.sizes.contains_key(it));
        let before = recent.sizes.values().sum::<u64>() + newcomers.map(first_size).sum::<u64>();
        let total: u64 = sizes.values().sum();
        let is_large = total >= (level.total.saturating_sub(level.left) / 4).min(LARGE_RUN);
        let took_last_step = 2 * total.saturating_sub(before) >= recent.left - level.left;

        let growth = |pid: &u32| sizes[pid].saturating_sub(first_size(pid));
        let pid = sizes.keys().max_by_key(|pid| (growth(pid), **pid))?;
        let previous = self.previous.as_ref().unwrap_or(&recent.sizes).get(pid);
        let is_growing = previous.is_some_and(|&it| sizes[pid] > it);
        let least_growth = 2 * level.step;
        (is_large && took_last_step && is_growing && growth(pid) >= least_growth).then_some(
            Culprit {
                pid: *pid,
                size: sizes[pid],
                severity,
                least_growth,
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: u64 = 500 * MIB;
    const OUTSIDER: u32 = 0;

    /// A process that grows from `start` seconds on, at `rate` MiB a second, up to `peak` MiB.
    #[derive(Clone, Copy)]
    struct Job {
        pid: u32,
        start: f64,
        rate: f64,
        peak: u64,
    }

    fn job(pid: u32, start: f64, rate: f64, peak: u64) -> Job {
        Job {
            pid,
            start,
            rate,
            peak,
        }
    }

    /// Who is blamed with at least this severity before the cgroup is full, and the MiB left then.
    /// Every look is `late` by so many ms.
    fn first_blamed(jobs: &[Job], at_least: Severity, late: u64) -> Option<(u32, u64)> {
        let (mut descent, start) = (Descent::default(), Instant::now());
        let (mut time, late) = (Duration::ZERO, Duration::from_millis(late));
        let end = (jobs.iter().map(|it| it.start + it.peak as f64 / it.rate)).fold(0.0, f64::max);
        while time.as_secs_f64() < end + 2.0 {
            let size = |job: &Job| {
                let grown = (time.as_secs_f64() - job.start).max(0.0) * job.rate * MIB as f64;
                (job.pid, (grown as u64).min(job.peak * MIB))
            };
            let mut sizes = ProcessSizes::from_iter(jobs.iter().map(size));
            let level = PoolLevel::of_cgroup(LIMIT, LIMIT.checked_sub(sizes.values().sum())?);
            sizes.remove(&OUTSIDER);
            let (culprit, gap) = descent.update(level, start + time, late, &mut || sizes.clone());
            if let Some(culprit) = culprit.filter(|it| it.severity >= at_least) {
                return Some((culprit.pid, level.left / MIB));
            }
            time += gap + late;
        }
        None
    }

    #[test]
    fn a_runaway_is_blamed_in_time_at_any_speed() {
        for (rate, late) in [(2.0, 0), (100.0, 50), (2000.0, 0), (2000.0, 4), (8000.0, 0)] {
            let jobs = [job(1, 0.0, 1000.0, 100), job(2, 0.5, rate, 1000)];
            for severity in [Severity::Near, Severity::AtReserve, Severity::Last] {
                let (pid, left) = first_blamed(&jobs, severity, late).unwrap();
                assert!(pid == 2 && (2..50).contains(&left), "{rate}: {pid}, {left}");
            }
        }
    }

    #[test]
    fn a_late_watcher_has_two_more_turns_to_stop_a_fast_reader() {
        let (rate, late) = (2200, 8);
        for start in (500..600).step_by(7).map(|ms| f64::from(ms) / 1000.0) {
            let jobs = [job(1, 0.0, 1000.0, 10), job(2, start, rate as f64, 1000)];
            let (_, left) = first_blamed(&jobs, Severity::Early, late).unwrap();
            assert!(left > 2 * late * rate / 1000, "{start}: {left}");
        }
    }

    #[test]
    fn a_job_that_peaks_at_nine_tenths_is_never_near() {
        for (rate, late) in [(8000.0, 0), (2000.0, 50)] {
            let jobs = [job(1, 0.0, rate, 450)];
            assert_eq!(first_blamed(&jobs, Severity::Near, late), None);
        }
    }

    #[test]
    fn a_burst_of_huge_pages_does_not_fit_between_two_looks() {
        for start in (500..600).step_by(7).map(|ms| f64::from(ms) / 1000.0) {
            let jobs = [job(1, 0.0, 1000.0, 100), job(2, start, 16_000.0, 1000)];
            let blamed = first_blamed(&jobs, Severity::AtReserve, 0);
            assert_eq!(blamed.map(|it| it.0), Some(2), "{start}");
        }
    }

    #[test]
    fn the_one_that_grows_is_blamed_and_not_the_largest() {
        let jobs = [job(1, 0.0, 1000.0, 400), job(2, 5.0, 300.0, 1000)];
        assert_eq!(first_blamed(&jobs, Severity::Near, 0).unwrap().0, 2);
    }

    #[test]
    fn a_job_that_fits_is_left_alone() {
        for (rate, peak, late) in [
            (8000.0, 425, 0),
            (2000.0, 425, 50),
            (2000.0, 470, 0),
            (1000.0, 480, 0),
            (50.0, 490, 0),
        ] {
            let jobs = [job(1, 0.0, rate, peak)];
            assert_eq!(first_blamed(&jobs, Severity::Early, late), None, "{rate}");
        }
    }

    #[test]
    fn nobody_is_blamed_for_what_an_outsider_takes() {
        let filler = |start, rate| job(OUTSIDER, start, rate, 1000);
        for (case, jobs) in [
            [job(1, 0.0, 1000.0, 300), filler(1.0, 500.0)],
            [job(1, 0.0, 20.0, 400), filler(10.0, 200.0)],
            [job(1, 0.0, 100.0, 491), filler(60.0, 1.0)],
            [job(OUTSIDER, 0.0, 1000.0, 420), job(1, 1.0, 100.0, 1000)],
        ]
        .iter()
        .enumerate()
        {
            assert_eq!(first_blamed(jobs, Severity::Early, 0), None, "case {case}");
        }
    }

    #[test]
    fn a_fork_has_not_grown_by_what_it_shares() {
        let (mut descent, start) = (Descent::default(), Instant::now());
        for left in (1..40).rev() {
            // A child appears at each look, and touches a few pages, as an outsider fills the pool.
            let children = (left..40).map(|pid| (pid as u32, 200 * MIB + (pid - left) * 4096));
            let sizes = ProcessSizes::from_iter(children);
            let (level, now) = (
                PoolLevel::of_cgroup(LIMIT, left * MIB),
                start + CALM * (40 - left as u32),
            );
            let (culprit, _) = descent.update(level, now, Duration::ZERO, &mut || sizes.clone());
            assert_eq!(culprit, None, "{left}");
        }
    }

    #[test]
    fn looks_come_faster_as_less_is_left() {
        let gap = |left| {
            let (level, now) = (PoolLevel::of_host(16384 * MIB, left * MIB), Instant::now());
            (Descent::default().update(level, now, Duration::ZERO, &mut HashMap::new)).1
        };
        assert_eq!((gap(8000), gap(520)), (MAX_GAP, MIN_CALM_GAP));
        assert!(gap(520) < gap(1000) && gap(1000) < gap(2000));
    }
}
