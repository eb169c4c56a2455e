//! `broken-pipe`: ends a pipeline that drains an endless device, though its output has no reader.
//!
//! `SIGPIPE` would end it, but an agent's runtime may hand that signal down ignored, and some
//! programs check their writes only at the end of their input.

use std::time::Instant;

use guard_linux::thread::Thread;
use guard_policy::model::Condition;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{FileType, Mode, OFlags, open},
    io::Errno,
};

use super::{
    Processes, applied_rule::AppliedRule, blocked_thread::open_files, endless_device, program,
};
use crate::watch::{context::WatchContext, process::WatchedProcess};

const MAX_STAGES: usize = 32;
/// What a pipe holds by default, and as much again for a write that is under way.
const PIPE_SLACK: u64 = 128 << 10;

#[derive(Default)]
pub struct FailingWrites {
    last: Option<(Instant, WriteCounts)>,
    /// Since when it has made calls to write, and written nothing.
    since: Option<Instant>,
    /// The pipeline's first stage, and what that had read when it was first found.
    source: Option<(u32, u64)>,
    is_dealt_with: bool,
}

#[derive(Clone, Copy)]
struct WriteCounts {
    calls: u64,
    bytes: u64,
}

impl FailingWrites {
    pub fn is_pending(&self) -> bool {
        self.since.is_some() && !self.is_dealt_with
    }

    /// Returns since when the writes have been failing.
    fn update(&mut self, process: Thread, now: Instant) -> Option<Instant> {
        let (io, since) = (process.io().ok()?, self.since.take());
        let counts = WriteCounts {
            calls: io.first("syscw").ok()?,
            bytes: io.first("wchar").ok()?,
        };
        let (then, before) = self.last.replace((now, counts))?;
        let is_failing = counts.calls > before.calls && counts.bytes == before.bytes;
        self.since = (is_failing && has_no_reader(process)).then(|| since.unwrap_or(then));
        self.source.take_if(|_| self.since.is_none());
        self.since.filter(|_| !self.is_dealt_with)
    }
}

pub fn inspect(
    pid: u32,
    is_busy: bool,
    processes: &mut Processes,
    context: &WatchContext,
    now: Instant,
) -> Option<()> {
    let last_stage = processes.get_mut(&pid).filter(|_| is_busy)?;
    let writer = last_stage.thread;
    let lasted = now - last_stage.behaviour.writes.update(writer, now)?;
    let (source, fd) = find_source(pid, processes)?;
    let read = processes
        .get(&source)?
        .thread
        .io()
        .ok()?
        .bytes_read()
        .ok()?;
    let first = &mut processes.get_mut(&pid)?.behaviour.writes.source;
    first.take_if(|it| it.0 != source);
    // Holding the device open is not draining it.
    (read >= first.get_or_insert((source, read)).1 + PIPE_SLACK).then_some(())?;
    let source = (processes.get_mut(&source)).filter(|it| !it.behaviour.is_agent)?;
    let rule = AppliedRule::of(Condition::BrokenPipe, source, context);
    let rule = rule.filter(|it| lasted >= it.after)?;
    let device = source.thread.read_link(&format!("fd/{fd}")).ok();
    let peer = writer.comm().filter(|_| source.pid != pid);
    // The later stages then see the end of their input, and exit by themselves.
    rule.kill(source, |event| {
        event.path = device.as_deref().map(program::text);
        event.seconds = Some(lasted.as_secs());
        event.peer = peer;
    });
    processes.get_mut(&pid)?.behaviour.writes.is_dealt_with = true;
    Some(())
}

/// Whether the far end of its stdout has gone. A socket cannot be opened again, so for that we
/// need the right to trace.
fn has_no_reader(process: Thread) -> bool {
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let output = match process.fd_stat(1).map(|it| it.kind) {
        Ok(FileType::Fifo) => match open(process.proc_dir().join("fd/1"), flags, Mode::empty()) {
            Err(Errno::NXIO) => return true,
            opened => opened.ok(),
        },
        Ok(FileType::Socket) => process.duplicate_fd(1).ok(),
        _ => None,
    };
    output.is_some_and(|output| {
        let mut polled = [PollFd::new(&output, PollFlags::empty())];
        poll(&mut polled, Some(&Timespec::default())) == Ok(1)
    })
}

/// The first stage of the pipeline and its descriptor, if that is an endless device, and no stage
/// has another use for the bytes.
fn find_source(mut pid: u32, processes: &Processes) -> Option<(u32, u32)> {
    for _ in 0..MAX_STAGES {
        let stage = processes.get(&pid)?.thread;
        // What is sent by a socket is in no count.
        (!open_files(stage).any(|(fd, it)| fd > 2 && it.kind.is_socket())).then_some(())?;
        if let Some(fd) = endless_device::input_of(stage) {
            return Some((pid, fd));
        }
        let input = stage.fd_stat(0).ok().filter(|it| it.kind.is_fifo())?;
        let feeds =
            |it: &&WatchedProcess| it.thread.fd_stat(1).is_ok_and(|output| output.is(&input));
        // A subshell holds the pipe too, and is older than the command that it waits for.
        let earlier = (processes.values().filter(feeds)).max_by_key(|it| (it.started, it.pid))?;
        let written: u64 = earlier.thread.io().ok()?.first("wchar").ok()?;
        let received = stage.io().ok()?.bytes_read().ok()?;
        // Otherwise it writes elsewhere too, as `tee` does.
        (written <= received + received / 100 + PIPE_SLACK).then_some(())?;
        pid = earlier.pid;
    }
    None
}
