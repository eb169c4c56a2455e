//! A thread's numbers in a mount of proc, which may be another pid namespace's.

use std::{
    fs::File,
    io::{self, Read},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
};

use guard_common::matcher::identity::Root;
use guard_linux::thread::{Fields, Thread};
use rustix::fs::{self, AtFlags, Mode, OFlags};

use crate::handle;

const PROC_ROOT_INODE: u64 = 1;

pub fn is_proc_root(folder: &OwnedFd) -> bool {
    fs::fstat(folder).is_ok_and(|status| status.st_ino == PROC_ROOT_INODE)
        && handle::filesystem(folder).is_ok_and(|root| root == Some(Root::Proc))
}

/// The ids of the thread's process and of the thread, beneath the root of `proc`.
pub fn of(thread: Thread, proc: &OwnedFd) -> io::Result<(u32, u32)> {
    let status = thread.status()?;
    let (processes, threads) = (
        status.numbers::<u32>("NStgid"),
        status.numbers::<u32>("NSpid"),
    );
    if fs::fstat(proc)?.st_dev == thread.stat("")?.st_dev {
        return Ok((status.first("Tgid")?, thread.0));
    }
    // It has an id in each enclosing namespace, and only the innermost one is its alone.
    let namespace = thread.target("ns/pid")?;
    let is_it = |id: u32| -> io::Result<bool> {
        let (flags, mut text) = (OFlags::RDONLY | OFlags::CLOEXEC, Vec::new());
        File::from(fs::openat(
            proc,
            format!("{id}/status"),
            flags,
            Mode::empty(),
        )?)
        .read_to_end(&mut text)?;
        Ok(
            Fields(text).numbers::<u32>("NSpid").last() == threads.last()
                && fs::readlinkat(proc, format!("{id}/ns/pid"), Vec::new())?.as_bytes()
                    == namespace.as_os_str().as_bytes(),
        )
    };
    let mut levels = processes.into_iter().zip(threads.iter().copied());
    let found = levels.rfind(|&(_, id)| is_it(id).unwrap_or(false));
    // It is missing from a namespace that it is not in, but may have an id in one around ours.
    found.ok_or_else(|| io::Error::other("it has no known id in that mount of proc"))
}

/// Whether the folder `name`, at the root of a mount of proc, is that of the thread's
/// process. Without that root, as under a bind mount, any of its ids will do.
pub fn owns(thread: Thread, name: &[u8], proc: Option<&OwnedFd>) -> bool {
    let Some(id) = str::from_utf8(name)
        .ok()
        .and_then(|name| name.parse::<u32>().ok())
    else {
        return false;
    };
    match proc {
        Some(proc) => of(thread, proc).is_ok_and(|(process, _)| {
            fs::statat(proc, format!("{process}/task/{id}"), AtFlags::empty()).is_ok()
        }),
        None => thread
            .status()
            .is_ok_and(|status| status.numbers("NStgid").contains(&id)),
    }
}
