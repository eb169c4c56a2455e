//! Runs a few system calls in a short-lived child process.

use std::io;

use rustix::{
    io::{Errno, retry_on_intr},
    process::{Pid, WaitOptions, waitpid},
};

#[derive(Clone, Copy)]
pub enum FdTable {
    Copied = 0,
    Shared = libc::CLONE_FILES as isize,
}

/// `__WALL`: needed to wait for a child that raises no `SIGCHLD`, or for any traced thread.
pub const WAIT_ALL: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

/// Runs `work` in a copy of the calling thread, and returns its result.
///
/// # Safety
/// As for [`start`].
pub unsafe fn in_child(descriptors: FdTable, work: impl FnOnce() -> u8) -> io::Result<u8> {
    // SAFETY: the caller vouches for `work`.
    let child = unsafe { start(descriptors, work) }?;
    let ended = retry_on_intr(|| waitpid(Some(child), WAIT_ALL))?;
    let status = ended.and_then(|(_, status)| status.exit_status());
    Ok(status.ok_or(Errno::INTR)? as u8)
}

/// Starts `work` in a copy of the calling thread. The copy raises no `SIGCHLD`, and
/// a plain `wait` elsewhere cannot take its status.
///
/// # Safety
/// `work` must neither allocate nor lock: another thread may have held any lock.
pub unsafe fn start(descriptors: FdTable, work: impl FnOnce() -> u8) -> io::Result<Pid> {
    let (flags, null) = (descriptors as usize, 0_usize);
    // SAFETY: without CLONE_VM the child has a copy of all memory, as after `fork`.
    let child = unsafe { libc::syscall(libc::SYS_clone, flags, null, null, null, null) };
    let Some(child) = Pid::from_raw(nix::Error::result(child)? as i32) else {
        let status = work();
        // SAFETY: this runs no handler and no destructor, which are the parent's to run.
        unsafe { libc::_exit(status.into()) }
    };
    Ok(child)
}
