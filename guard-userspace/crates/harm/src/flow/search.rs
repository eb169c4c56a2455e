//! Finds a stage's consumers: the processes at the far ends of its pipes, sockets and terminals.
//!
//! The kernel does not name them, so we examine each process's descriptors. The writer's next
//! siblings and its ancestors come first, since they nearly always match. The rest are searched a
//! few at a time.

use std::collections::HashSet;

use guard_linux::{
    thread::{Thread, numeric_entries},
    tree,
};
use rustix::fs::{FileType, Mode, makedev};

use super::outputs::{Channel, MAX_DESCRIPTORS};

/// A descriptor takes about 3 µs and a process five times that, so one call takes under 2 ms.
const COST_PER_CALL: usize = 512;
const COST_PER_PROCESS: usize = 5;
/// A shell forks the stages of a pipeline one after another. So they are neighbours among its
/// children, and also among all pids unless the host is busy.
const NEIGHBOURS: u32 = 3;

pub struct FoundConsumer {
    pub process: Thread,
    pub channel: Channel,
    pub is_ancestor: bool,
}

#[derive(Default)]
pub struct ConsumerSearch {
    tried: HashSet<u32>,
    /// Once every process has been tried, the intake at which to start over.
    resumes_at: u64,
}

impl ConsumerSearch {
    pub fn resume(
        &mut self,
        writer: Thread,
        channels: &[Channel],
        intake: u64,
        known: &[Thread],
    ) -> Vec<FoundConsumer> {
        if intake < self.resumes_at {
            return Vec::new();
        }
        let ancestors = tree::ancestors(writer.0.cast_signed());
        let ancestors: Vec<_> = ancestors.map(|it| it.pid.cast_unsigned()).collect();
        let all_pids = std::iter::once_with(|| {
            let mut all: Vec<_> = numeric_entries("/proc").into_iter().flatten().collect();
            all.sort_unstable_by_key(|it| it.abs_diff(writer.0));
            all
        });
        // The parent is tried after the siblings, which then need no listing.
        let parent = ancestors.first().filter(|&it| !self.tried.contains(it));
        let siblings = parent.map(|&it| tree::children(it));
        let next_siblings = (siblings.into_iter().flatten()).skip_while(|&it| it != writer.0);
        let candidates = (next_siblings.skip(1).take(NEIGHBOURS as usize))
            .chain(writer.0 + 1..=writer.0 + NEIGHBOURS)
            .chain(ancestors.iter().copied())
            .chain(all_pids.flatten());
        let (mut found, mut spent) = (Vec::new(), 0);
        for pid in candidates {
            if spent >= COST_PER_CALL {
                return found;
            }
            if known.contains(&Thread(pid)) || !self.tried.insert(pid) {
                continue;
            }
            let is_ancestor = ancestors.contains(&pid);
            let channel = match channel_read_by(Thread(pid), channels, is_ancestor, &mut spent) {
                Ok(channel) => channel.filter(|_| Thread(pid).tgid().ok() == Some(pid)),
                // An unreadable ancestor probably collects the output of a tool that dropped root.
                Err(()) => channels.first().copied().filter(|_| is_ancestor),
            };
            found.extend(channel.map(|channel| FoundConsumer {
                process: Thread(pid),
                channel,
                is_ancestor,
            }));
            // Pause at a match (for ancestors, after the last). The next sample shows if it reads.
            let is_last_ancestor = ancestors.last() == Some(&pid);
            if channel.is_some() && !is_ancestor || !found.is_empty() && is_last_ancestor {
                return found;
            }
        }
        (self.tried, self.resumes_at) = (HashSet::new(), 2 * intake);
        found
    }
}

/// The first of `channels` that the process can read. Fails if its descriptors cannot all be seen.
fn channel_read_by(
    process: Thread,
    channels: &[Channel],
    is_ancestor: bool,
    spent: &mut usize,
) -> Result<Option<Channel>, ()> {
    *spent += COST_PER_PROCESS;
    for (index, fd) in process.descriptors().map_err(drop)?.enumerate() {
        *spent += 1;
        let status = match process.fd_stat(fd) {
            Ok(status) if index < MAX_DESCRIPTORS => status,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
            _ => return Err(()),
        };
        let channel = match status.kind {
            FileType::Fifo => Channel::Pipe(status.device, status.inode),
            FileType::Socket => Channel::Socket(status.inode),
            // An ancestor with `/dev/ptmx` open has probably started the writer on that terminal.
            FileType::CharacterDevice if is_ancestor && status.rdev == makedev(5, 2) => {
                Channel::Terminal
            }
            _ => continue,
        };
        if channels.contains(&channel) && process.fd_mode(fd).contains(Mode::RUSR) {
            return Ok(Some(channel));
        }
        // Where the kernel will not name a socket's peer, an ancestor is likely to have it.
        if is_ancestor && status.kind.is_socket() && channels.contains(&Channel::Socket(0)) {
            return Ok(Some(Channel::Socket(0)));
        }
    }
    Ok(None)
}
