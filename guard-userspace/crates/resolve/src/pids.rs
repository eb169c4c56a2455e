//! A thread's ids in a mount of procfs, which may belong to another pid namespace.

use std::{
    fs::File,
    io::{self, Read},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
};

use guard_common::matcher::identity::PathRoot;
use guard_linux::{proc_fields::ProcFields, thread::Thread};
use rustix::fs::{self, AtFlags, Mode, OFlags};

use crate::handle;

const PROC_ROOT_INODE: u64 = 1;

pub fn is_proc_root(dir: &OwnedFd) -> bool {
    fs::fstat(dir).is_ok_and(|status| status.st_ino == PROC_ROOT_INODE)
        && handle::filesystem(dir).is_ok_and(|root| root == Some(PathRoot::Proc))
}

/// The thread's process id and thread id, as the mount whose root is `proc` shows them.
pub fn ids_in(thread: Thread, proc: &OwnedFd) -> io::Result<(u32, u32)> {
    let status = thread.status()?;
    let [processes, threads] = ["NStgid", "NSpid"].map(|name| status.numbers::<u32>(name));
    if fs::fstat(proc)?.st_dev == thread.stat("")?.st_dev {
        return Ok((status.first("Tgid")?, thread.0));
    }
    // The thread has an id in each enclosing namespace, and in this mount any of them may be
    // another thread's. Only the innermost id, with its namespace, identifies the thread.
    let namespace = thread.read_link("ns/pid")?;
    let is_this_thread = |id: u32| -> io::Result<bool> {
        let (flags, mut text) = (OFlags::RDONLY | OFlags::CLOEXEC, Vec::new());
        let status = fs::openat(proc, format!("{id}/status"), flags, Mode::empty())?;
        File::from(status).read_to_end(&mut text)?;
        Ok(
            ProcFields(text).numbers::<u32>("NSpid").last() == threads.last()
                && fs::readlinkat(proc, format!("{id}/ns/pid"), Vec::new())?.as_bytes()
                    == namespace.as_os_str().as_bytes(),
        )
    };
    let mut levels = processes.into_iter().zip(threads.iter().copied());
    let found = levels.rfind(|&(_, id)| is_this_thread(id).unwrap_or(false));
    // This fails if the thread is not in that namespace, or if the namespace encloses ours.
    found.ok_or_else(|| io::Error::other("it has no known id in that mount of proc"))
}

/// Whether `/proc/NAME` is the directory of the thread's process. Without the mount's root
/// `proc`, as under a bind mount, the process's id in any namespace counts.
pub fn owns(thread: Thread, name: &[u8], proc: Option<&OwnedFd>) -> bool {
    let Ok(Ok(id)) = str::from_utf8(name).map(str::parse::<u32>) else {
        return false;
    };
    match proc {
        Some(proc) => ids_in(thread, proc).is_ok_and(|(process, _)| {
            fs::statat(proc, format!("{process}/task/{id}"), AtFlags::empty()).is_ok()
        }),
        None => thread
            .status()
            .is_ok_and(|status| status.numbers("NStgid").contains(&id)),
    }
}
