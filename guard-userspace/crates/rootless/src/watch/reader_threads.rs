//! Finds which threads of a process are doing its reading, so that no other thread is traced.

use std::collections::HashMap;

use guard_linux::{proc_fields::ProcFields, thread::Thread};
use procfs::{FromRead, process::Stat};

/// A thread is left alone unless it reads more than one part in this many of what the busiest does.
const MINOR_READER_DIVISOR: u64 = 16;

/// Each thread's bytes read, or its kernel time, at the last poll.
#[derive(Default)]
pub struct ReaderThreads(HashMap<Thread, u64>);

impl ReaderThreads {
    /// With several threads, the first call finds none, since it takes two polls to compare them.
    /// `splices` compares kernel time, because spliced bytes are not counted.
    pub fn busy(&mut self, process: Thread, splices: bool) -> Vec<Thread> {
        let threads = process.threads();
        if threads.len() == 1 {
            return threads;
        }
        let work_of = |thread: Thread| match splices {
            true => Some(stat_of(thread)?.stime),
            false => bytes_read_by(thread),
        };
        let now = threads.iter().filter_map(|&it| Some((it, work_of(it)?)));
        let earlier = std::mem::replace(&mut self.0, now.collect());
        let since = |thread, work: u64| work.saturating_sub(*earlier.get(&thread).unwrap_or(&0));
        let done: Vec<_> = (self.0.iter())
            .filter(|_| !earlier.is_empty())
            .map(|(&thread, &work)| (thread, since(thread, work)))
            .collect();
        let most = done.iter().map(|it| it.1).max().unwrap_or(0);
        let busy = done
            .into_iter()
            .filter(|it| it.1 > most / MINOR_READER_DIVISOR);
        busy.map(|it| it.0).collect()
    }
}

pub fn stat_of(thread: Thread) -> Option<Stat> {
    Stat::from_read(&*thread.read_task_file("stat").ok()?).ok()
}

pub fn bytes_read_by(thread: Thread) -> Option<u64> {
    ProcFields(thread.read_task_file("io").ok()?)
        .bytes_read()
        .ok()
}

/// Unlike the process's own `/proc/PID/io`, this leaves out the children that it has reaped.
pub fn bytes_read_by_all(process: Thread) -> u64 {
    process
        .threads()
        .into_iter()
        .filter_map(bytes_read_by)
        .sum()
}
