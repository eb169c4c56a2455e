//! Translates process ids from another pid namespace into ours.

use std::{fs, io, path::Path};

use crate::thread::{Thread, numeric_entries};

/// The kernel gives the initial pid namespace a fixed inode, `PROC_PID_INIT_INO`.
const INITIAL: &str = "pid:[4026531836]";

/// Whether pid 1 is the host's init, and not a container's first process.
pub fn is_initial() -> bool {
    fs::read_link("/proc/self/ns/pid").is_ok_and(|link| link == Path::new(INITIAL))
}

/// Our id for the process that the process `viewer` knows as `pid`, if both are in the same
/// namespace. A `viewer` of 0 is outside our namespace, and must use our ids.
pub fn translate(pid: u32, viewer: i32) -> io::Result<Option<u32>> {
    let viewer = Thread(viewer.cast_unsigned());
    if viewer.0 == 0 || viewer.status()?.numbers::<u32>("NSpid").len() <= 1 {
        return Ok(Some(pid));
    }
    let found = processes_beside(viewer)?.find(|process| has_id(*process, pid));
    Ok(found.map(|process| process.0))
}

/// Like [`translate`], for any thread.
pub fn translate_thread(id: u32, viewer: Thread) -> Option<Thread> {
    if viewer.shares_namespace("pid") {
        return Some(Thread(id));
    }
    let mut threads = processes_beside(viewer).ok()?.flat_map(Thread::threads);
    threads.find(|thread| has_id(*thread, id))
}

/// The processes in the pid namespace of `viewer`.
fn processes_beside(viewer: Thread) -> io::Result<impl Iterator<Item = Thread>> {
    let theirs = viewer.read_link("ns/pid")?;
    let all = numeric_entries("/proc")?.map(Thread);
    Ok(all.filter(move |process| process.read_link("ns/pid").is_ok_and(|it| it == theirs)))
}

/// Whether the thread has this id in its own namespace. Unlike `procfs`, this takes any name.
fn has_id(thread: Thread, id: u32) -> bool {
    (thread.status()).is_ok_and(|status| status.numbers("NSpid").last() == Some(&id))
}
