//! The calls that a process rule wants failed, while their thread is traced.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use guard_linux::file::CachedStat;

use super::{blocked_thread::BlockedThread, program};
use crate::common::{FdInfo, ReadArgs, Syscall, SyscallKind, is_endless_device};

/// Long enough for a seized thread to be scheduled, and for a retry to fail too.
const DURATION: Duration = Duration::from_secs(2);
/// A descriptor that delivers this much under trace is read in bulk. An agent's prompt, and its
/// connection to the model, deliver less.
const BULK: u64 = 256 << 10;

#[derive(Default)]
pub struct Interception {
    waits: Vec<FailedWait>,
    reads: Option<BulkReads>,
}

struct FailedWait {
    blocked: BlockedThread,
    report: Box<dyn FnOnce() + Send>,
    until: Instant,
}

struct BulkReads {
    delivered: HashMap<u32, u64>,
    failed: Vec<CachedStat>,
    /// It is given the file's path.
    report: Box<dyn Fn(Option<String>) + Send>,
    has_failed_one: bool,
    until: Instant,
}

impl Interception {
    /// Fails a blocked call when its thread, which has been interrupted, makes it again.
    pub(super) fn fail_wait(
        &mut self,
        blocked: BlockedThread,
        report: Box<dyn FnOnce() + Send>,
        now: Instant,
    ) {
        self.waits.retain(|it| it.blocked.thread != blocked.thread);
        self.waits.push(FailedWait {
            blocked,
            report,
            until: now + DURATION,
        });
    }

    /// Fails the reads of each file that turns out to be read in bulk.
    pub(super) fn fail_bulk_reads(
        &mut self,
        report: Box<dyn Fn(Option<String>) + Send>,
        now: Instant,
    ) {
        self.reads = Some(BulkReads {
            delivered: HashMap::new(),
            failed: Vec::new(),
            report,
            has_failed_one: false,
            until: now + DURATION,
        });
    }

    pub(super) fn wants_bulk_reads(&self, now: Instant) -> bool {
        self.reads.as_ref().is_some_and(|it| now < it.until)
    }

    /// Whether a bulk read has been failed since this was last asked.
    pub(super) fn take_failure(&mut self) -> bool {
        (self.reads.as_mut()).is_some_and(|it| std::mem::take(&mut it.has_failed_one))
    }

    pub fn is_active(&self, now: Instant) -> bool {
        self.wants_bulk_reads(now) || self.waits.iter().any(|it| now < it.until)
    }

    /// The errno with which to fail a call that is about to be made.
    pub fn judge(&mut self, call: &Syscall, now: Instant) -> Option<i32> {
        let of_thread = |it: &mut FailedWait| it.blocked.thread == call.thread;
        if let Some(wait) = self.waits.extract_if(.., of_thread).next()
            && now < wait.until
            && wait.blocked.is_repeated_by(call)
        {
            (wait.report)();
            return Some(libc::EACCES);
        }
        let reads = self.reads.as_mut().filter(|it| now < it.until)?;
        reads.must_fail(call)?.then_some(libc::ENOMEM)
    }

    /// The same for a call that has begun. Only an endless device's bytes can be thrown away.
    pub(super) fn judge_running(&mut self, call: &Syscall, now: Instant) -> Option<i32> {
        let file = call.thread.fd_stat(read_into_memory(call)?).ok()?;
        is_endless_device(file).then(|| self.judge(call, now))?
    }

    pub fn note_result(&mut self, call: &Syscall, delivered: u64) {
        if let (Some(reads), Some(fd)) = (&mut self.reads, read_into_memory(call)) {
            *reads.delivered.entry(fd).or_default() += delivered;
        }
    }

    pub fn note_close(&mut self, fd: u32) {
        (self.reads.iter_mut()).for_each(|it| _ = it.delivered.remove(&fd));
    }
}

impl BulkReads {
    fn must_fail(&mut self, call: &Syscall) -> Option<bool> {
        let fd = read_into_memory(call)?;
        let file = call.thread.fd_stat(fd).ok()?;
        if self.failed.iter().any(|it| it.is(&file)) {
            return Some(true);
        }
        let read = ReadArgs::of(call, FdInfo::of(call.thread, fd)?.position).ok()?;
        let is_sure_to_come = match file.kind.is_file() {
            true => read.len.min(file.size.saturating_sub(read.offset)),
            false if is_endless_device(file) => read.len,
            false => 0,
        };
        let is_bulk = self.delivered.get(&fd).unwrap_or(&0) + is_sure_to_come >= BULK;
        if is_bulk {
            self.failed.push(file);
            self.has_failed_one = true;
            let path = call.thread.read_link(&format!("fd/{fd}")).ok();
            (self.report)(
                path.filter(|it| it.has_root())
                    .as_deref()
                    .map(program::text),
            );
        }
        Some(is_bulk)
    }
}

fn read_into_memory(call: &Syscall) -> Option<u32> {
    use SyscallKind::{Sendfile, Sendfile32, Splice};
    (call.read_fd()).filter(|_| !matches!(call.kind, Sendfile | Sendfile32 | Splice))
}
