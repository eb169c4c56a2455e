//! Process ids, as another pid namespace numbers them.

use std::{fs, path::Path};

use procfs::{
    ProcResult,
    process::{Process, all_processes},
};

use crate::{thread, thread::Thread};

/// The inode of the first pid namespace, which the kernel fixes.
const HOSTS: &str = "pid:[4026531836]";

/// Whether pid 1 is the host's init, and not a container's first process.
pub fn is_the_hosts() -> bool {
    fs::read_link("/proc/self/ns/pid").is_ok_and(|link| link == Path::new(HOSTS))
}

/// Our id for the process that `asker` knows as `pid`, if that is in the asker's own
/// namespace. An asker of 0 is outside ours, and must use our ids.
pub fn translate(pid: u32, asker: i32) -> ProcResult<Option<u32>> {
    let ids = |process: &Process| {
        process
            .status()
            .map(|status| status.nspid.unwrap_or_default())
    };
    if asker == 0 || ids(&Process::new(asker)?)?.len() <= 1 {
        return Ok(Some(pid));
    }
    let namespace = |pid| fs::read_link(format!("/proc/{pid}/ns/pid"));
    let theirs = namespace(asker)?;
    Ok((all_processes()?.flatten())
        .filter(|process| namespace(process.pid).is_ok_and(|found| found == theirs))
        .find(|process| ids(process).is_ok_and(|ids| ids.last() == Some(&pid.cast_signed())))
        .map(|process| process.pid.cast_unsigned()))
}

/// As [`translate`], for any thread.
pub fn translate_thread(id: u32, asker: Thread) -> Option<Thread> {
    if asker.shares_namespace("pid") {
        return Some(Thread(id));
    }
    let theirs = asker.target("ns/pid").ok()?;
    (thread::numbered("/proc").ok()?.map(Thread))
        .filter(|process| process.target("ns/pid").is_ok_and(|it| it == theirs))
        .flat_map(Thread::threads)
        .find(|thread| {
            thread
                .status()
                .is_ok_and(|it| it.numbers("NSpid").last() == Some(&id))
        })
}
