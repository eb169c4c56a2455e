//! Finds which threads of a process are doing its reading, so that no other thread is traced.

use std::{collections::HashMap, io};

use guard_linux::{proc_fields::ProcFields, thread::Thread};
use procfs::{FromRead, process::Stat};

use crate::common::{Abi, Syscall};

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
            true => Some(
                Stat::from_read(&*thread.read_task_file("stat").ok()?)
                    .ok()?
                    .stime,
            ),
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

fn bytes_read_by(thread: Thread) -> Option<u64> {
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

/// The threads that are blocked in a read of `fd`. `/proc/PID/syscall` takes the right to trace.
pub fn blocked_on(process: Thread, fd: u32) -> io::Result<Vec<Thread>> {
    let mut blocked = Vec::new();
    for thread in process.threads() {
        match thread.read_task_file("syscall") {
            Ok(line) if is_read_of(thread, &line, fd) => blocked.push(thread),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
            _ => {}
        }
    }
    Ok(blocked)
}

/// `line` has the call's number and then its arguments. It does not name the ABI, so each is tried.
fn is_read_of(thread: Thread, line: &[u8], fd: u32) -> bool {
    let mut words = str::from_utf8(line).unwrap_or_default().split_whitespace();
    let Some(call) = words.next().and_then(|it| it.parse().ok()) else {
        return false;
    };
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let arguments = [(); 6].map(|()| argument().unwrap_or(u64::MAX));
    (Abi::all().iter())
        .filter_map(|abi| Syscall::new(thread, abi.audit_arch, call, arguments))
        .any(|syscall| syscall.read_fd() == Some(fd))
}

#[cfg(test)]
mod tests {
    use std::{io::Read, os::fd::AsRawFd, sync::mpsc, thread, time::Duration};

    use super::*;

    #[test]
    fn only_the_thread_that_is_blocked_on_the_descriptor_is_found() {
        let (mut read_end, write_end) = io::pipe().unwrap();
        let (fd, (sender, receiver)) = (read_end.as_raw_fd() as u32, mpsc::channel());
        let reader = thread::spawn(move || {
            sender
                .send(rustix::thread::gettid().as_raw_pid() as u32)
                .unwrap();
            read_end.read(&mut [0]).unwrap()
        });
        let (expected, us) = (Thread(receiver.recv().unwrap()), Thread(std::process::id()));
        let is_found = (0..1000).any(|_| {
            thread::sleep(Duration::from_millis(5));
            blocked_on(us, fd).unwrap() == [expected]
        });
        assert!(is_found);
        assert_eq!(blocked_on(us, write_end.as_raw_fd() as u32).unwrap(), []);
        drop(write_end);
        reader.join().unwrap();
    }
}
