//! What becomes of an offender that may not be traced, or that reads through io_uring: it can only be killed.
//!
//! No probation can check the estimate, so it takes other evidence that the file is to blame.
//! And the agent itself is spared until memory is running out, since its death ends the work.

use std::os::unix::ffi::OsStrExt;

use guard_common::limits::verdict::{Kind, RUNAWAY, Usage};
use guard_events::model::Gap;
use guard_linux::thread::Thread;

use super::member::{Context, Member};
use crate::common::{Means, sources};

/// So many looks in a row must find that it could be reading nothing else.
const SOLE_SOURCE_LOOKS: u32 = 8;
/// Another watcher that traces it is given this many looks in which to refuse it.
const ANOTHERS_LOOKS: u32 = 25;
/// Memory is running out once this part is left of what there was when the limit was reached.
const LAST_PART: u64 = 4;

#[derive(Default)]
pub struct Untraceable {
    /// The descriptor that it was last caught with.
    number: Option<u32>,
    looks: u32,
    sole_source_looks: u32,
    /// The memory that was left to it at its first offence, and what it had read by then.
    first: Option<(u64, u64)>,
    /// What it may read before the next look.
    pub coming: u64,
    is_reported: bool,
    is_killed: bool,
}

impl Untraceable {
    /// Notes that a file is within its limits.
    pub fn acquit(&mut self, number: u32) {
        if self.number == Some(number) {
            *self = Self {
                is_reported: self.is_reported,
                ..Self::default()
            };
        }
    }
}

impl Member {
    /// For a file that `reader` is streaming, or is known to wait on.
    pub fn judge_untraceable(&mut self, context: &Context, number: u32, reader: Thread) {
        let is_named = self.names_file(number);
        let is_agent = (self.is_first || self.has_had_children) && !is_named;
        let is_sole_source =
            (sources(reader).iter()).all(|&it| it == number || it == 0 && is_named);
        let (state, read) = (
            &mut self.suspicion.untraceable,
            self.activity.counters.bytes,
        );
        let Some(file) = self.descriptors.get(number) else {
            return;
        };
        state.sole_source_looks = if is_sole_source {
            state.sole_source_looks + 1
        } else {
            0
        };
        (state.number, state.looks) = (Some(number), state.looks.saturating_add(1));
        let is_anothers = state.looks < ANOTHERS_LOOKS && is_traced_by_a_watcher(reader);
        // No read can be refused in advance, so the next one must not be the one that memory lacks.
        let ahead = file.estimated_usage(state.coming, &context.resources);
        let is_at_margin = ahead.memory & RUNAWAY != 0 && !is_anothers;
        let usage = match is_at_margin {
            true => ahead,
            false => file.estimated_usage(0, &context.resources),
        };
        let Some(finding) = file.finding(usage).filter(|it| it.is_enforced) else {
            return;
        };
        let is_guess = file.estimate.is_mostly_guess();
        let counted = Usage {
            bytes: usage.bytes.saturating_sub(file.estimate.guessed),
            ..usage
        };
        let is_sure = match finding.kind {
            _ if is_guess && !is_named => false,
            Kind::Walked => false,
            Kind::Bytes if !file.finding(counted).is_some_and(|it| it.is_enforced) => false,
            Kind::Sequential => !file.assumes_offsets(finding),
            _ => file.estimate.unproven == 0 || state.sole_source_looks >= SOLE_SOURCE_LOOKS,
        };
        let left = context.resources.memory_left_to(reader).unwrap_or(u64::MAX);
        let (room, read_then) = state.first.get_or_insert((left, read));
        *room = left.max(*room);
        // A dump in hex is larger than what it was made from, but not by more than this.
        let explains_fall = is_guess || read.saturating_sub(*read_then) >= (*room - left) / 8;
        let is_running_out = is_at_margin || left < *room / LAST_PART;
        if is_sure && !is_agent && !is_anothers || is_running_out && explains_fall {
            self.kill_for(number, usage);
        } else if (is_agent || !is_sole_source)
            && !is_anothers
            && !std::mem::replace(&mut state.is_reported, true)
        {
            let path = file.meter.target.file.to_string();
            context
                .run
                .journal
                .record_gap(Gap::Untraceable, reader, Some(&path));
        }
    }

    /// For a denied file, where we may not even see which call a thread is in.
    pub fn judge_untraceable_wait(&mut self, number: u32) {
        let sleeps_in_driver = |function: Vec<u8>| {
            function == b"wait_woken"
                || function.ends_with(b"_read") && !function.ends_with(b"pipe_read")
        };
        if !self.has_had_children
            && self.view.threads().len() == 1
            && self.view.read("wchan").is_ok_and(sleeps_in_driver)
            && self.names_file(number)
        {
            self.kill_for(number, Usage::default());
        }
    }

    fn kill_for(&mut self, number: u32, usage: Usage) {
        let state = &mut self.suspicion.untraceable;
        if !state.is_killed
            && let Some(file) = self.descriptors.get(number)
            && file.judge(usage, Means::Kill).is_some()
        {
            state.is_killed = true;
            self.kill();
        }
    }

    /// Whether it was started to read the file: that is its stdin, or one of its arguments.
    fn names_file(&self, number: u32) -> bool {
        let Ok(path) = self.view.target(&format!("fd/{number}")) else {
            return false;
        };
        let as_own = path
            .strip_prefix(Thread(self.pid).folder())
            .map(|it| std::path::Path::new("/proc/self").join(it));
        let spellings = [Some(&path), as_own.as_ref().ok()];
        let arguments = self.view.read("cmdline").unwrap_or_default();
        let mut words = arguments.split(|byte| b"\0=".contains(byte));
        number == 0
            || words.any(|word| {
                spellings
                    .iter()
                    .flatten()
                    .any(|it| it.as_os_str().as_bytes() == word)
            })
    }
}

/// As in a run that is nested in a sandbox, from which it cannot reach us.
fn is_traced_by_a_watcher(thread: Thread) -> bool {
    let tracer = thread.status().and_then(|it| it.first("TracerPid"));
    tracer.is_ok_and(|it| it != 0 && Thread(it).comm() == Thread(std::process::id()).comm())
}
