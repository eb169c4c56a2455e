//! Judges a suspect that can only be killed, since ptrace is forbidden or it reads
//! through io_uring.
//!
//! No trace check can test the estimate, so it takes other evidence that the file is to blame.
//! The agent itself is spared until memory is running out, since killing it ends all its work.

use std::{mem, os::unix::ffi::OsStrExt, path::Path};

use guard_common::limits::usage::{Kind, RUNAWAY, Usage};
use guard_events::model::UnseenReason;
use guard_linux::thread::Thread;

use super::{context::WatchContext, process::WatchedProcess};
use crate::common::{RefuseBy, streamable_fds};

// Polls are 4 ms apart. These values are not critical: lower ones kill sooner, on less evidence.

/// This many polls in a row must find nothing else that the process could be reading.
const SOLE_SOURCE_POLLS: u32 = 8;
/// How many polls to wait for another watcher, which traces the process, to refuse its reads.
const OTHER_WATCHER_POLLS: u32 = 25;
/// Memory is running out once what was left at the limit has shrunk by this factor.
const RUNNING_OUT_FACTOR: u64 = 4;

/// For a file that `reader` is streaming, or is known to be blocked on.
pub fn judge(process: &mut WatchedProcess, context: &WatchContext, fd: u32, reader: Thread) {
    let is_input = is_stdin_or_argument(process, fd);
    let is_agent = (process.is_first || process.has_had_children) && !is_input;
    let is_sole_source = (streamable_fds(reader).iter()).all(|&it| it == fd || it == 0 && is_input);
    let (Some(file), state) = (process.fds.get(fd), &mut process.suspicion.untraceable) else {
        return;
    };
    state.sole_source_polls = if is_sole_source {
        state.sole_source_polls + 1
    } else {
        0
    };
    (state.fd, state.polls) = (Some(fd), state.polls.saturating_add(1));
    let has_other_watcher = state.polls < OTHER_WATCHER_POLLS && is_traced_by_a_watcher(reader);
    // No read can be refused, so the kill must come before the read that would exhaust memory.
    let ahead = file.estimated_usage(state.next_bytes, &context.resources);
    let is_at_margin = ahead.memory & RUNAWAY != 0 && !has_other_watcher;
    let usage = match is_at_margin {
        true => ahead,
        false => file.estimated_usage(0, &context.resources),
    };
    let Some(limit) = file.reached_limit(usage).filter(|it| it.is_enforced) else {
        return;
    };
    let is_guess = file.estimate.is_mostly_guess();
    let counted = Usage {
        bytes: usage.bytes.saturating_sub(file.estimate.guessed),
        ..usage
    };
    let is_sure = match limit.kind {
        _ if is_guess && !is_input => false,
        Kind::Walked => false,
        Kind::Bytes if !file.reached_limit(counted).is_some_and(|it| it.is_enforced) => false,
        Kind::Sequential => !file.assumes_offsets(limit),
        _ => file.estimate.unverified == 0 || state.sole_source_polls >= SOLE_SOURCE_POLLS,
    };
    let left = context.resources.memory_left_to(reader).unwrap_or(u64::MAX);
    let read = process.activity.counters.bytes;
    let (most_left, read_then) = state.since_limit.get_or_insert((left, read));
    *most_left = left.max(*most_left);
    // The reader is blamed only if it has read an eighth of the memory that was lost. Even a hex
    // dump expands its input less than that.
    let explains_fall = is_guess || read.saturating_sub(*read_then) >= (*most_left - left) / 8;
    let is_running_out = is_at_margin || left < *most_left / RUNNING_OUT_FACTOR;
    // A tool is killed once the file is surely to blame. Any process is killed when memory is
    // running out and its reads explain that.
    if is_sure && !is_agent && !has_other_watcher || is_running_out && explains_fall {
        kill(process, fd, usage);
    } else if (is_agent || !is_sole_source)
        && !has_other_watcher
        && !mem::replace(&mut state.is_reported, true)
    {
        let path = file.meter.target.file.to_string();
        (context.run.events).push_unseen(UnseenReason::Untraceable, reader, Some(&path));
    }
}

/// For a denied file, when we may not read `/proc/PID/syscall`. `wchan` is then the only evidence.
pub fn judge_blocked_read(process: &mut WatchedProcess, fd: u32) {
    let is_in_driver = |function: Vec<u8>| {
        function == b"wait_woken"
            || function.ends_with(b"_read") && !function.ends_with(b"pipe_read")
    };
    if !process.has_had_children
        && process.thread.threads().len() == 1
        && process.thread.read("wchan").is_ok_and(is_in_driver)
        && is_stdin_or_argument(process, fd)
    {
        kill(process, fd, Usage::default());
    }
}

fn kill(process: &mut WatchedProcess, fd: u32, usage: Usage) {
    if !process.suspicion.untraceable.is_killed
        && let Some(file) = process.fds.get(fd)
        && file.judge(usage, RefuseBy::Kill).is_some()
    {
        process.suspicion.untraceable.is_killed = true;
        process.kill();
    }
}

/// A process that was given the file as stdin or as an argument is a tool, and not an agent.
fn is_stdin_or_argument(process: &WatchedProcess, fd: u32) -> bool {
    let Ok(path) = process.thread.read_link(&format!("fd/{fd}")) else {
        return false;
    };
    let in_own_dir = path.strip_prefix(Thread(process.pid).proc_dir()).ok();
    let via_self = in_own_dir.map(|it| Path::new("/proc/self").join(it));
    let names = || via_self.iter().chain([&path]);
    let arguments = process.thread.read("cmdline").unwrap_or_default();
    let mut words = arguments.split(|byte| b"\0=".contains(byte));
    fd == 0 || words.any(|word| names().any(|it| it.as_os_str().as_bytes() == word))
}

/// Another readguard traces the thread when a nested run is in a sandbox, from which its keeper
/// cannot reach our socket.
pub fn is_traced_by_a_watcher(thread: Thread) -> bool {
    let tracer = thread.status().and_then(|it| it.first("TracerPid"));
    tracer.is_ok_and(|it| it != 0 && Thread(it).comm() == Thread(std::process::id()).comm())
}
