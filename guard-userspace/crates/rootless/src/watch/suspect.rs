//! What becomes of a member whose estimate has reached a limit: it is traced, put on
//! probation, and from then on judged call by call, as under the other engines.

use std::time::{Duration, Instant};

use guard_common::limits::{stream::PAUSE_NS, verdict::Kind};
use guard_linux::thread::Thread;

use super::{
    descriptors,
    descriptors::Holder,
    member::{Context, Member},
    probation::Probation,
    readers,
    readers::Readers,
    ruled_file::{Finding, Hold, RuledFile},
    untraceable::Untraceable,
};
use crate::common::{Means, Reading, Syscall, lock};

/// A little longer than a refused stream lasts, once nobody tries to read it.
const STREAM_TRIP: Duration = Duration::from_millis(2500);
/// One that has streamed a file from its start is likely to go on to the next.
const NEXT_FILE: Duration = Duration::from_millis(500);
/// How long a precaution outlasts the last sign of danger.
const PRECAUTION: Duration = Duration::from_millis(250);
/// In a crowd, that time can pass between two calls.
const PRECAUTION_CALLS: u32 = 32;
/// A look that finds danger, and the tracing, can be this many looks late on a busy host.
/// That does not hold for calls so large that each is a look of its own.
const LATE_LOOKS: u64 = 6;
const MOST_LATE_BYTES: u64 = 256 << 20;
const WALK_TRIP: Duration = Duration::from_nanos(PAUSE_NS);

#[derive(Default)]
pub struct Suspicion {
    probation: Option<Probation>,
    readers: Readers,
    /// For a walk, which outlasts each of its files, or as a precaution.
    traced_until: Option<Instant>,
    /// How much it may read, at its own speed, before it can be traced.
    reach: u64,
    /// How many more calls it stays traced for, as a precaution.
    calls_left: u32,
    /// It has been held in a crowd, and is measured from its first byte.
    is_in_crowd: bool,
    /// It was then let go, and has opened no ruled file since. So it is no sign of a stampede.
    pub is_cleared: bool,
    pub untraceable: Untraceable,
}

impl Suspicion {
    /// `reach` is how much the whole crowd may take.
    pub fn hold_in_crowd(&mut self, reach: u64) {
        (self.reach, self.calls_left, self.is_in_crowd) = (reach, PRECAUTION_CALLS, true);
    }

    /// One that has begun is left to run its course.
    fn put_on_probation(&mut self, number: u32, file: &RuledFile, finding: Finding) {
        let begin = || Probation::new(number, finding.kind, file.name(), finding.is_enforced);
        self.probation.get_or_insert_with(begin);
    }

    fn trace_until(&mut self, end: Instant) {
        self.traced_until = self.traced_until.max(Some(end));
    }
}

/// What a traced read is to do.
pub enum Ruling {
    /// It is of no ruled file, or not of the one on probation.
    Unrelated,
    Count(Reading),
    Fail(i32),
}

impl Member {
    /// Judges a file that has just `delivered` bytes, by the estimate. False if it takes another
    /// look to tell which thread to trace.
    pub fn judge_stream(&mut self, context: &mut Context, number: u32, delivered: u64) -> bool {
        let Some(file) = self.descriptors.get(number) else {
            return true;
        };
        // As much again may be read before the next look, and that one must not come too late.
        self.suspicion.untraceable.coming = 2 * delivered;
        let reach = 2 * delivered + (LATE_LOOKS * delivered).min(MOST_LATE_BYTES);
        self.suspicion.reach = reach.max(self.suspicion.reach / 2);
        let usage = file.estimated_usage(2 * delivered, &context.resources);
        let is_near = context.run.enforces() && file.meter.is_near_harm(self.suspicion.reach);
        let precaution = is_near.then_some(Finding {
            kind: Kind::Memory,
            is_enforced: true,
        });
        let Some(finding) = file.finding(usage).or(precaution) else {
            self.suspicion.untraceable.acquit(number);
            return true;
        };
        // A dry run touches nothing that it need not.
        if !finding.is_enforced && !file.assumes_offsets(finding) {
            let usage = file.estimated_usage(0, &context.resources);
            file.judge(usage, Means::FailCall);
            return true;
        }
        if file.estimate.is_guess() && descriptors::has_ring(self.view) {
            self.judge_untraceable(context, number, self.view);
            return true;
        }
        let readers = (self.suspicion.readers).busy(self.view, file.estimate.is_guess());
        self.trace(context, number, finding, &readers);
        !readers.is_empty()
    }

    /// Judges a file that has delivered nothing: a thread may be waiting for it to.
    pub fn judge_wait(&mut self, context: &mut Context, number: u32) {
        let Some(file) = self.descriptors.get(number) else {
            return;
        };
        let Some(finding) = file.is_denied() else {
            return;
        };
        match readers::waiting_on(self.view, number) {
            Ok(waiting) if waiting.is_empty() => {}
            Ok(_) if !finding.is_enforced => _ = file.judge(Default::default(), Means::FailCall),
            Ok(waiting) => self.trace(context, number, finding, &waiting),
            Err(_) => self.judge_untraceable_wait(number),
        }
    }

    fn trace(&mut self, context: &mut Context, number: u32, finding: Finding, threads: &[Thread]) {
        let mut is_held = false;
        for &thread in threads {
            match context.tracer.hold(self, thread) {
                Ok(()) => is_held = true,
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(_) => return self.judge_untraceable(context, number, thread),
            }
        }
        let Some(file) = self.descriptors.get(number).filter(|_| is_held) else {
            return;
        };
        if finding.kind == Kind::Deny {
            file.hold = Some(Hold::UntilClosed);
        } else if !file.is_held(Instant::now()) {
            self.suspicion.put_on_probation(number, file, finding);
        }
    }

    /// Counts a call that a traced thread has ended, and says whether its threads must stay traced.
    pub fn end_call(&mut self, now: Instant) -> bool {
        self.suspicion.calls_left = self.suspicion.calls_left.saturating_sub(1);
        let is_needed = self.suspicion.probation.is_some()
            || self.suspicion.calls_left != 0
            || self.suspicion.traced_until.is_some_and(|end| now < end)
            || self.descriptors.files().any(|file| file.is_held(now));
        if !is_needed {
            self.suspicion.readers = Readers::default();
            self.suspicion.is_cleared |= std::mem::take(&mut self.suspicion.is_in_crowd);
        }
        is_needed
    }

    /// Judges a read that a traced thread is about to make.
    pub fn before_read(&mut self, context: &Context, syscall: &Syscall, number: u32) -> Ruling {
        let holder = Holder::new(context, syscall.thread, &self.heritage.executables);
        let Some(file) = self.descriptors.refresh(holder, number) else {
            return Ruling::Unrelated;
        };
        let Ok(reading) = Reading::of(syscall, file.estimate.position) else {
            return Ruling::Unrelated;
        };
        let now = Instant::now();
        if let Some(probation) = &mut self.suspicion.probation
            && file.is_denied().is_none()
            && !file.is_held(now)
        {
            // Two descriptors for one file have the same estimate, and either may be the one that is read.
            if !probation.has_begun()
                && file.name() == probation.name
                && file.estimate.unproven != 0
            {
                probation.number = number;
            }
            let is_its = match probation.kind {
                Kind::Walked => file.name() == probation.name && file.is_walked_at(reading.offset),
                _ => number == probation.number && file.name() == probation.name,
            };
            if is_its && probation.note_read(file.expected_of(reading)) {
                if !file.conclude(probation, Some(reading.offset)) {
                    acquit_walk(context, probation);
                } else if probation.is_enforced {
                    file.hold = file.hold.or(Some(Hold::Until(now + STREAM_TRIP)));
                }
                self.suspicion.probation = None;
            } else if is_its {
                return Ruling::Count(reading);
            } else {
                return Ruling::Unrelated;
            }
        }
        file.meter.pass_to(syscall.thread);
        file.meter.harms.is_urgent = self.suspicion.is_in_crowd;
        let usage = file.usage(reading, &context.resources);
        if file.meter.is_near_harm(self.suspicion.reach) {
            self.suspicion.trace_until(now + PRECAUTION);
            self.suspicion.calls_left = PRECAUTION_CALLS;
        }
        // What is still unproven may be another file's.
        let is_proven =
            file.estimate.unproven == 0 || file.is_held(now) || file.is_denied().is_some();
        // One that was held in a crowd has had no probation yet.
        if !is_proven && let Some(finding) = file.finding(usage) {
            self.suspicion.put_on_probation(number, file, finding);
        }
        let Some(refusal) = is_proven
            .then(|| file.judge(usage, Means::FailCall))
            .flatten()
        else {
            return Ruling::Count(reading);
        };
        match file.finding(usage).map(|it| it.kind) {
            Some(Kind::Deny | Kind::Bytes | Kind::Sequential) => {
                file.hold = Some(Hold::UntilClosed)
            }
            Some(Kind::Walked) => self.suspicion.trace_until(now + WALK_TRIP),
            _ => file.hold = Some(Hold::Until(now + STREAM_TRIP)),
        }
        if file.is_walked_at(0) {
            self.suspicion.trace_until(now + NEXT_FILE);
        }
        if refusal.kills {
            self.kill();
        }
        Ruling::Fail(refusal.errno)
    }

    /// Notes a traced call that was no read of the file on probation, and what it has read.
    pub fn after_other_call(&mut self, context: &Context, bytes: u64) {
        if (self.suspicion.probation.as_mut()).is_some_and(|it| it.note_other(bytes)) {
            self.end_probation(context);
        }
    }

    pub fn before_close(&mut self, context: &Context, number: u32) {
        // It may be done with each file in a call or two, so the next of that name takes its place.
        let has_successors = self
            .descriptors
            .get(number)
            .is_some_and(|it| it.is_walked_at(0));
        if !has_successors
            && (self.suspicion.probation.as_ref())
                .is_some_and(|it| it.number == number && it.kind != Kind::Walked)
        {
            self.end_probation(context);
        }
        self.descriptors.forget(number);
    }

    /// Ends it with too little evidence against the file.
    pub fn end_probation(&mut self, context: &Context) {
        if let Some(probation) = self.suspicion.probation.take() {
            acquit_walk(context, &probation);
            if let Some(file) = self.descriptors.get(probation.number) {
                file.conclude(&probation, None);
            }
        }
    }
}

fn acquit_walk(context: &Context, probation: &Probation) {
    if probation.kind == Kind::Walked {
        lock(&context.run.walk(&probation.name)).bytes.set(0);
    }
}
