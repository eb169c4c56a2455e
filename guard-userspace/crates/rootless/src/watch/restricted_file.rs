//! An open file that a rule denies or caps, as one process has it: its meter and its estimate.

use std::{slice, time::Instant};

use guard_common::{
    limits::{
        stream::{BULK, Harm},
        usage::{Kind, Usage},
    },
    matcher::table::extension,
};
use guard_harm::Resources;
use guard_linux::thread::Thread;
use guard_resolve::ResolvedFile;

use super::{
    estimate::{Estimate, Interval, NotifierState, Progress},
    read_notifier::{InotifyWatch, ReadNotifier},
    trace_check::TraceCheck,
};
use crate::common::{
    CallRefusal, FdInfo, FileMeter, MatchedRules, ReadArgs, RefuseBy, has_io_uring,
};

/// About what a process can read from other files between two polls, and so an estimate's error.
const SMALL_CAP: u64 = 16 << 20;

#[derive(Clone, Copy)]
pub struct ReachedLimit {
    pub kind: Kind,
    pub is_enforced: bool,
}

/// How long a file's reader must stay traced, so that its retries fail too.
#[derive(Clone, Copy, PartialEq)]
pub enum KeepTraced {
    Until(Instant),
    UntilClosed,
}

pub struct RestrictedFile {
    pub meter: FileMeter,
    pub rules: MatchedRules,
    pub estimate: Estimate,
    pub keep_traced: Option<KeepTraced>,
    pub inotify_watch: Option<InotifyWatch>,
    /// Until a trace check shows otherwise, unverified reads are assumed to run on from offset 0.
    may_be_sequential: bool,
}

impl RestrictedFile {
    pub fn new(target: ResolvedFile, rules: MatchedRules, reader: Thread, info: FdInfo) -> Self {
        let mut file = Self {
            meter: FileMeter::new(target, reader),
            rules,
            estimate: Estimate::default(),
            keep_traced: None,
            inotify_watch: None,
            may_be_sequential: false,
        };
        file.meter.reset_to(0);
        file.start_estimate(info, Interval::default());
        file
    }

    /// `interval` began before the file was opened.
    pub fn start_estimate(&mut self, info: FdInfo, interval: Interval) {
        let streamed;
        (self.estimate, streamed) = Estimate::for_new_file(self.position_in(info), interval);
        self.may_be_sequential = self.meter.has_offsets() && info.position == 0;
        self.meter.count(ReadArgs::at(0, streamed), streamed, 0);
    }

    pub fn position_in(&self, info: FdInfo) -> u64 {
        self.meter
            .target
            .path_in_filesystem()
            .map_or(0, |_| info.position)
    }

    /// The last component of its path.
    pub fn name(&self) -> Vec<u8> {
        let names = self.meter.target.file.names();
        names.last().map(|name| name.to_vec()).unwrap_or_default()
    }

    /// Whether a rule limits a walk over such files, and a read at `offset` would be part of one.
    pub fn is_walked_at(&self, offset: u64) -> bool {
        self.rules.lowest_limit(extension::LOWEST_WALKED) != u64::MAX
            && offset <= self.meter.open.bytes.get()
    }

    /// Its lowest `maxMemoryShare`.
    pub fn memory_share(&self) -> Option<u64> {
        let share = (self.rules).lowest_limit(extension::LOWEST_HARMS + Harm::Memory as u32);
        (share != u64::MAX).then_some(share)
    }

    pub fn is_kept_traced(&self, now: Instant) -> bool {
        (self.keep_traced).is_some_and(|it| !matches!(it, KeepTraced::Until(end) if end <= now))
    }

    /// What a read is likely to deliver. Most pseudo-files give about a page, whatever is asked.
    pub fn expected_result(&self, read: ReadArgs) -> u64 {
        match self.meter.always_fills() {
            true => read.len,
            false => read.len.min(rustix::param::page_size() as u64),
        }
    }

    pub fn count_traced_read(&mut self, read: ReadArgs, delivered: u64) {
        self.meter.count(read, delivered, self.estimate.position);
        if read.moves_position && self.meter.has_offsets() {
            self.estimate.position = read.offset.saturating_add(delivered);
        }
    }

    pub fn denial(&self) -> Option<ReachedLimit> {
        self.reached_limit(Usage::default())
    }

    /// Whether the bytes counted so far reach an enforced limit, with no new measurement.
    pub fn is_past_limit(&self) -> bool {
        let usage = (self.meter.open).usage(self.estimate.position, Default::default());
        self.reached_limit(usage).is_some_and(|it| it.is_enforced)
    }

    /// Returns how much the file has delivered during `interval`.
    pub fn update_estimate(
        &mut self,
        thread: Thread,
        fd: u32,
        info: FdInfo,
        interval: Interval,
        notifier: &mut ReadNotifier,
    ) -> u64 {
        // A file that is no device is watched at once: it is seldom open, and one call can take
        // gigabytes from it. But adding a watch is slow, and must not delay a refusal.
        if self.inotify_watch.is_none() && self.meter.has_offsets() && !self.is_past_limit() {
            self.inotify_watch = notifier.watch(thread, fd);
        }
        let is_busy = interval.bytes != 0 || !interval.kernel_time.is_zero();
        let is_blind = is_busy && self.hides_splice_from_inotify();
        let (position, watch) = (self.position_in(info), &mut self.inotify_watch);
        let check_notifier = || {
            if is_blind && can_trace_for_splice(thread) {
                return NotifierState::Read;
            }
            let has_fired = watch.map(|it| notifier.has_fired(it));
            if has_fired == Some(false) {
                return NotifierState::NotRead;
            }
            *watch = notifier.watch(thread, fd);
            match (has_fired, watch) {
                (None, Some(_)) => NotifierState::JustArmed,
                // Without inotify, the file is assumed to have been read.
                _ => NotifierState::Read,
            }
        };
        let (offset, bytes) = match self.estimate.update(position, interval, check_notifier) {
            Progress::None => return 0,
            Progress::Verified { offset, bytes } => (offset, bytes),
            Progress::Unverified { bytes, disproved } => {
                if disproved != 0 {
                    self.meter.retract(disproved);
                }
                (u64::MAX, bytes)
            }
        };
        self.may_be_sequential &= position == 0;
        self.meter.count(ReadArgs::at(offset, bytes), bytes, offset);
        bytes
    }

    /// Whether this is a device with an enforced limit, and inotify would miss a `splice` from it.
    fn hides_splice_from_inotify(&self) -> bool {
        !ReadNotifier::sees_splice()
            && !self.meter.has_offsets()
            && (self.reached_limit(Usage::EXHAUSTED)).is_some_and(|it| it.is_enforced)
    }

    /// The usage, by the estimate, once `more` bytes have been read.
    pub fn estimated_usage(&mut self, more: u64, resources: &Resources) -> Usage {
        let mut usage = self.usage(ReadArgs::at(self.estimate.position, more), resources);
        if self.may_be_sequential {
            usage.sequential = usage.sequential.max(self.estimate.unverified);
        }
        usage
    }

    /// There is only one run to pass on, since each nested run has a watcher of its own.
    pub fn usage(&mut self, next: ReadArgs, resources: &Resources) -> Usage {
        let (runs, matches) = (
            slice::from_ref(&self.rules.run),
            slice::from_ref(&self.rules),
        );
        (self.meter).usage(runs, matches, self.estimate.position, next, resources)
    }

    /// Like [`judge`](Self::judge), but it neither reports nor trips anything.
    pub fn reached_limit(&self, usage: Usage) -> Option<ReachedLimit> {
        let decision = self.rules.decide(usage)?;
        Some(ReachedLimit {
            kind: decision.reached().kind(self.rules.run.table()),
            is_enforced: decision.is_enforced(),
        })
    }

    /// Whether reaching this limit rests on offsets that only tracing can confirm.
    pub fn assumes_offsets(&self, limit: ReachedLimit) -> bool {
        limit.kind == Kind::Sequential && self.may_be_sequential
    }

    /// Reports a refusal or a new audit finding, and returns the refusal.
    pub fn judge(&mut self, usage: Usage, refuse_by: RefuseBy) -> Option<CallRefusal> {
        let (runs, matches) = (
            slice::from_ref(&self.rules.run),
            slice::from_ref(&self.rules),
        );
        (self.meter).judge(runs, matches, usage, self.estimate.position, refuse_by)
    }

    fn has_small_cap(&self) -> bool {
        let usage = Usage {
            bytes: SMALL_CAP,
            ..Usage::default()
        };
        (self.reached_limit(usage)).is_some_and(|it| it.kind == Kind::Bytes)
    }

    /// Corrects the estimate by a finished trace check, and returns whether the limit is confirmed.
    /// `offset` is that of the read which ended the check.
    pub fn apply_check(&mut self, check: &TraceCheck, offset: Option<u64>) -> bool {
        let (unverified, bytes) = (self.estimate.unverified, self.meter.open.bytes.get());
        let at_most = self.estimate.fraction_in_reads_of(check.mean_read());
        let mut fraction = check.fraction().min(at_most);
        let is_small = unverified != 0 && self.has_small_cap();
        if check.kind == Kind::Bytes && (self.estimate.is_guess() || is_small) {
            // The estimate is too rough for this limit, so the bytes are recounted call by call.
            self.keep_traced = check.confirms(fraction).then_some(KeepTraced::UntilClosed);
            fraction = 0.0;
        }
        let is_verified = unverified == 0 && check.kind != Kind::Walked;
        let is_confirmed = is_verified || check.confirms(fraction);
        if !is_confirmed {
            let from_other_files = (unverified as f64 * (1.0 - fraction)) as u64;
            self.meter.reset_to(bytes.saturating_sub(from_other_files));
        }
        if self.may_be_sequential {
            let plausible = unverified / 4..=2 * bytes + self.estimate.uncounted() + BULK;
            let streamed = offset.filter(|offset| plausible.contains(offset));
            (self.meter.open).extend_prefix(0, streamed.unwrap_or(0), u64::MAX);
            self.may_be_sequential = check.is_enforced && streamed.is_some();
        }
        self.estimate.clear_unverified();
        is_confirmed
    }
}

/// Where inotify misses `splice`, only tracing can tell. A process such as a JVM, which has
/// ordinary files open too, is not worth that.
fn can_trace_for_splice(thread: Thread) -> bool {
    let is_ordinary =
        |fd| !matches!(fd, 1 | 2) && thread.fd_stat(fd).is_ok_and(|it| it.kind.is_file());
    thread.check_ptrace_access().is_ok()
        && !thread.descriptors().into_iter().flatten().any(is_ordinary)
        && !has_io_uring(thread)
}

impl Drop for RestrictedFile {
    fn drop(&mut self) {
        self.meter.close();
    }
}
