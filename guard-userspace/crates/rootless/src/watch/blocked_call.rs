//! Finds which call a sleeping thread is in. `/proc/PID/syscall` takes the right to trace it.

use std::io;

use guard_linux::thread::Thread;

use crate::common::{Abi, Syscall, SyscallKind};

/// The threads that are blocked in a read of `fd`.
pub fn readers_of(process: Thread, fd: u32) -> io::Result<Vec<Thread>> {
    let mut blocked = Vec::new();
    for thread in process.threads() {
        match is_in(thread, |call| call.read_fd() == Some(fd)) {
            Ok(true) => blocked.push(thread),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
            _ => {}
        }
    }
    Ok(blocked)
}

/// Whether it is blocked in a `write`.
pub fn is_write(thread: Thread) -> bool {
    is_in(thread, |call| call.kind == SyscallKind::Write).unwrap_or(false)
}

/// The read or the open in which it is blocked.
pub fn read_or_open(thread: Thread) -> io::Result<Option<Syscall>> {
    find(thread, |call| call.file_index().is_some())
}

fn is_in(thread: Thread, is_wanted: impl Fn(&Syscall) -> bool) -> io::Result<bool> {
    Ok(find(thread, is_wanted)?.is_some())
}

/// The file has the call's number and then its arguments. It does not name the ABI, so each is tried.
fn find(thread: Thread, is_wanted: impl Fn(&Syscall) -> bool) -> io::Result<Option<Syscall>> {
    let line = thread.read_task_file("syscall")?;
    let mut words = str::from_utf8(&line).unwrap_or_default().split_whitespace();
    let Some(call) = words.next().and_then(|it| it.parse().ok()) else {
        return Ok(None);
    };
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let arguments = [(); 6].map(|()| argument().unwrap_or(u64::MAX));
    Ok((Abi::all().iter())
        .filter_map(|abi| Syscall::new(thread, abi.audit_arch, call, arguments))
        .find(is_wanted))
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        os::fd::AsRawFd,
        sync::mpsc,
        thread,
        time::Duration,
    };

    use super::*;

    #[test]
    fn a_thread_that_has_filled_a_pipe_is_in_a_write() {
        let (read_end, mut write_end) = io::pipe().unwrap();
        let (sender, receiver) = mpsc::channel();
        let writer = thread::spawn(move || {
            sender.send(Thread::from(rustix::thread::gettid())).unwrap();
            write_end.write_all(&vec![0; 4 << 20])
        });
        let blocked = receiver.recv().unwrap();
        assert!((0..1000).any(|_| {
            thread::sleep(Duration::from_millis(5));
            is_write(blocked)
        }));
        assert!(!is_write(Thread::from(rustix::thread::gettid())));
        drop(read_end);
        writer.join().unwrap().unwrap_err();
    }

    #[test]
    fn only_the_thread_that_is_reading_the_descriptor_is_found() {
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
            readers_of(us, fd).unwrap() == [expected]
        });
        assert!(is_found);
        assert_eq!(readers_of(us, write_end.as_raw_fd() as u32).unwrap(), []);
        drop(write_end);
        reader.join().unwrap();
    }
}
