//! Finds the processes at the far ends of pipes, sockets and terminals.
//!
//! No file says who they are, so it takes a look at each process's descriptors. They are nearly
//! always neighbours in a pipeline or ancestors, and the rest are searched a few at a time.

use std::collections::HashSet;

use guard_linux::{
    thread::{Thread, numbered},
    tree,
};
use rustix::fs::{FileType, Mode, makedev};

use super::outlets::{Conduit, MAX_DESCRIPTORS};

/// A descriptor takes about 3 µs and a process five times that, so one turn takes under 2 ms.
const DESCRIPTORS_EACH_TURN: usize = 512;
const COST_OF_A_PROCESS: usize = 5;
/// A shell starts the stages of a pipeline one after another.
const NEIGHBOURS: u32 = 3;

pub struct Found {
    pub process: Thread,
    pub conduit: Conduit,
    pub is_ancestor: bool,
}

#[derive(Default)]
pub struct Search {
    tried: HashSet<u32>,
    /// After all have been tried, the intake at which to begin again.
    resumes_at: u64,
}

impl Search {
    pub fn resume(
        &mut self,
        writer: Thread,
        conduits: &[Conduit],
        intake: u64,
        known: &[Thread],
    ) -> Vec<Found> {
        if intake < self.resumes_at {
            return Vec::new();
        }
        let ancestors = tree::ancestors(writer.0.cast_signed());
        let ancestors: Vec<_> = ancestors.map(|it| it.pid.cast_unsigned()).collect();
        let everyone = std::iter::once_with(|| {
            let mut all: Vec<_> = numbered("/proc").into_iter().flatten().collect();
            all.sort_unstable_by_key(|it| it.abs_diff(writer.0));
            all
        });
        let candidates = (writer.0 + 1..=writer.0 + NEIGHBOURS)
            .chain(ancestors.iter().copied())
            .chain(everyone.flatten());
        let (mut found, mut spent) = (Vec::new(), 0);
        for pid in candidates {
            if spent >= DESCRIPTORS_EACH_TURN {
                return found;
            }
            if known.contains(&Thread(pid)) || !self.tried.insert(pid) {
                continue;
            }
            let is_ancestor = ancestors.contains(&pid);
            let conduit = match far_end(Thread(pid), conduits, is_ancestor, &mut spent) {
                Ok(conduit) => conduit.filter(|_| Thread(pid).process().ok() == Some(pid)),
                // Another user's, as the harness of a tool that drops its rights is.
                Err(()) => conduits.first().copied().filter(|_| is_ancestor),
            };
            found.extend(conduit.map(|conduit| Found {
                process: Thread(pid),
                conduit,
                is_ancestor,
            }));
            // The next measurement shows whether it is the one that reads.
            if conduit.is_some() && !is_ancestor {
                return found;
            }
            if !found.is_empty() && ancestors.last() == Some(&pid) {
                return found;
            }
        }
        (self.tried, self.resumes_at) = (HashSet::new(), 2 * intake);
        found
    }
}

/// The first of `conduits` that the process can read from. It is an error if there is no telling.
fn far_end(
    process: Thread,
    conduits: &[Conduit],
    is_ancestor: bool,
    spent: &mut usize,
) -> Result<Option<Conduit>, ()> {
    *spent += COST_OF_A_PROCESS;
    for (index, number) in process.descriptors().map_err(drop)?.enumerate() {
        *spent += 1;
        let status = match process.cached(number) {
            Ok(status) if index < MAX_DESCRIPTORS => status,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
            _ => return Err(()),
        };
        let conduit = match status.kind {
            FileType::Fifo => Conduit::Pipe(status.device, status.inode),
            FileType::Socket => Conduit::Socket(status.inode),
            // Whoever made the terminal has started the writer on it.
            FileType::CharacterDevice if is_ancestor && status.represents == makedev(5, 2) => {
                Conduit::Terminal
            }
            _ => continue,
        };
        if conduits.contains(&conduit) && process.access(number).contains(Mode::RUSR) {
            return Ok(Some(conduit));
        }
        // Where the kernel will not name a socket's peer, an ancestor is likely to have it.
        if is_ancestor && status.kind.is_socket() && conduits.contains(&Conduit::Socket(0)) {
            return Ok(Some(Conduit::Socket(0)));
        }
    }
    Ok(None)
}
