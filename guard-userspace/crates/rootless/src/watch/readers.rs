//! Tells which threads of a process are doing its reading, so that no other is touched.

use std::{collections::HashMap, io};

use guard_linux::thread::{Fields, Thread};
use procfs::{FromRead, process::Stat};

use crate::common::{Abi, Syscall};

/// A thread with less of the reading than one part in this many is a bystander.
const BYSTANDER: u64 = 16;

/// What each thread had done when it was last looked at.
#[derive(Default)]
pub struct Readers(HashMap<Thread, u64>);

impl Readers {
    /// Among several threads, it takes two looks to find any. `splices` goes by time in the kernel, and not by bytes.
    pub fn busy(&mut self, view: Thread, splices: bool) -> Vec<Thread> {
        let threads = view.threads();
        if threads.len() == 1 {
            return threads;
        }
        let work_of = |thread: Thread| match splices {
            true => Some(Stat::from_read(&*thread.read_own("stat").ok()?).ok()?.stime),
            false => bytes_read_by(thread),
        };
        let now = threads
            .into_iter()
            .filter_map(|it| Some((it, work_of(it)?)));
        let earlier = std::mem::replace(&mut self.0, now.collect());
        let done: Vec<_> = (self.0.iter())
            .filter(|_| !earlier.is_empty())
            .map(|(thread, work)| {
                (
                    *thread,
                    work.saturating_sub(*earlier.get(thread).unwrap_or(&0)),
                )
            })
            .collect();
        let most = done.iter().map(|it| it.1).max().unwrap_or(0);
        let busy = done.into_iter().filter(|it| it.1 > most / BYSTANDER);
        busy.map(|it| it.0).collect()
    }
}

fn bytes_read_by(thread: Thread) -> Option<u64> {
    Fields(thread.read_own("io").ok()?).bytes_read().ok()
}

/// Unlike the count of a whole process, this leaves out the children that it has reaped.
pub fn bytes_read_by_threads(view: Thread) -> u64 {
    view.threads().into_iter().filter_map(bytes_read_by).sum()
}

/// The threads that sleep in a read of this descriptor. Seeing that takes the right to trace.
pub fn waiting_on(view: Thread, number: u32) -> io::Result<Vec<Thread>> {
    let mut waiting = Vec::new();
    for thread in view.threads() {
        match thread.read_own("syscall") {
            Ok(line) if reads(thread, &line, number) => waiting.push(thread),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
            _ => {}
        }
    }
    Ok(waiting)
}

/// `line` has the call's number and then its arguments, and does not say under which ABI.
fn reads(thread: Thread, line: &[u8], number: u32) -> bool {
    let mut words = str::from_utf8(line).unwrap_or_default().split_whitespace();
    let Some(call) = words.next().and_then(|it| it.parse().ok()) else {
        return false;
    };
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let arguments = [(); 6].map(|()| argument().unwrap_or(u64::MAX));
    (Abi::all().iter())
        .filter_map(|abi| Syscall::new(thread, abi.architecture, call, arguments))
        .any(|syscall| syscall.descriptor() == Some(number))
}

#[cfg(test)]
mod tests {
    use std::{io::Read, os::fd::AsRawFd, sync::mpsc, thread, time::Duration};

    use super::*;

    #[test]
    fn only_the_thread_that_waits_on_the_descriptor_is_found() {
        let (mut outlet, inlet) = io::pipe().unwrap();
        let (number, (tell, told)) = (outlet.as_raw_fd() as u32, mpsc::channel());
        let reader = thread::spawn(move || {
            tell.send(rustix::thread::gettid().as_raw_pid() as u32)
                .unwrap();
            outlet.read(&mut [0]).unwrap()
        });
        let (expected, us) = (Thread(told.recv().unwrap()), Thread(std::process::id()));
        let is_found = (0..1000).any(|_| {
            thread::sleep(Duration::from_millis(5));
            waiting_on(us, number).unwrap() == [expected]
        });
        assert!(is_found);
        assert_eq!(waiting_on(us, inlet.as_raw_fd() as u32).unwrap(), []);
        drop(inlet);
        reader.join().unwrap();
    }
}
