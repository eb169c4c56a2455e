//! `out-of-memory`, for an agent that collects a tool's endless output and cannot have that read failed.
//!
//! An event loop takes a failed read for a crash, and Yama may forbid it altogether. Then the tool
//! has to be ended. The agent will join and decode what it has, so that must come while there is
//! room for two more copies.

use std::{cmp::Reverse, time::Duration};

use guard_common::limits::access::Blocking;
use guard_harm::Shortage;
use guard_linux::thread::Thread;
use guard_policy::model::Condition;
use rustix::fs::Mode;

use super::{
    Processes,
    applied_rule::AppliedRule,
    blocked_thread::{is_terminal, open_files},
    memory,
};
use crate::{
    common::FdInfo,
    watch::{context::WatchContext, process::WatchedProcess},
};

/// Two copies, and a quarter of one for what is still on its way.
const QUARTER_COPIES: u64 = 9;
/// A capture must fill an eighth of the pool, or this much. If less does not fit, others have
/// taken the memory.
const LARGE: u64 = 512 << 20;
/// How often to look once half of what fits has been captured.
const CLOSE_GAP: Duration = Duration::from_millis(4);

/// The agent that has started a process, or its ancestor.
#[derive(Clone, Copy)]
pub struct ToolCall {
    agent: u32,
    /// The agent's size at that time, and the bytes that it had read.
    size: u64,
    read: u64,
}

impl ToolCall {
    /// For a new child of `parent`.
    pub fn of_child(parent: &mut WatchedProcess) -> Option<Self> {
        match parent.behaviour.is_agent {
            true => Some(Self {
                agent: parent.pid,
                size: memory::size_of(parent),
                read: parent.thread.io().ok()?.bytes_read().ok()?,
            }),
            false => parent.inherited.tool_call,
        }
    }
}

/// Returns how soon to look again, if a capture is getting large.
pub fn check(
    processes: &mut Processes,
    shortage: &Shortage,
    context: &WatchContext,
) -> Option<Duration> {
    let room = shortage.left.saturating_sub(2 * shortage.reserve);
    let fits = (room / QUARTER_COPIES * 4).max((shortage.total / 8).min(LARGE));
    let agents =
        (processes.values_mut()).filter(|it| it.behaviour.is_agent && it.activity.is_awake());
    let (size, agent) = agents.map(|it| (memory::size_of(it), it.pid)).max()?;
    let agent = processes.get(&agent).filter(|_| size >= fits / 2)?;

    // The agent must have read and kept as much as the tool has written.
    let captured_from = |tool: &WatchedProcess| {
        let call = (tool.inherited.tool_call).filter(|it| it.agent == agent.pid)?;
        let read = agent.activity.counters.bytes.saturating_sub(call.read);
        let kept = Some(size.saturating_sub(call.size).min(read)).filter(|&it| it >= fits / 2)?;
        let captured = kept.min(written_to_stdout(tool.thread)?);
        (captured >= fits / 2 && feeds_unfailably(tool.thread, agent.thread))
            .then_some((captured, Reverse(tool.pid)))
    };
    let tools = (processes.values()).filter(|it| !it.behaviour.memory.is_dealt_with);
    let ((captured, Reverse(tool)), agent) = (tools.filter_map(captured_from).max()?, agent.thread);
    if captured >= fits {
        let tool = processes.get_mut(&tool)?;
        tool.behaviour.memory.is_dealt_with = true;
        AppliedRule::of(Condition::OutOfMemory, tool, context)?.kill(tool, |event| {
            memory::details(shortage, captured)(event);
            event.peer = agent.comm();
        });
    }
    Some(CLOSE_GAP)
}

/// `None` if it has a file or a device open to which its writes may have gone instead.
fn written_to_stdout(tool: Thread) -> Option<u64> {
    let mut others = open_files(tool).filter(|(fd, file)| *fd > 2 && !file.kind.is_fifo());
    (!others.any(|(fd, _)| tool.fd_mode(fd).contains(Mode::WUSR))).then_some(())?;
    let io = tool.io().ok()?;
    let to_disk = io.first("write_bytes").unwrap_or(0);
    Some(io.first::<u64>("wchar").ok()?.saturating_sub(to_disk))
}

/// Whether the tool's stdout leads to the agent, by a way whose read cannot be failed well.
fn feeds_unfailably(tool: Thread, agent: Thread) -> bool {
    let Ok(output) = tool.fd_stat(1) else {
        return false;
    };
    // Runtimes with event loops give their children sockets, and agents give them terminals.
    if !output.kind.is_fifo() {
        return output.kind.is_socket() || is_terminal(&output);
    }
    let ends = open_files(agent).filter(|it| it.1.is(&output));
    (ends.filter_map(|(fd, _)| FdInfo::of(agent, fd)))
        .any(|end| end.blocking == Blocking::No || agent.check_ptrace_access().is_err())
}
