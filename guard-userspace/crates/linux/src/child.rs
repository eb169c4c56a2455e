//! A few system calls, made in a short-lived process of their own.

use std::io;

use rustix::{
    io::{Errno, retry_on_intr},
    process::{Pid, WaitOptions, waitpid},
};

#[derive(Clone, Copy)]
pub enum Descriptors {
    Copied = 0,
    Shared = libc::CLONE_FILES as isize,
}

/// What it takes to wait for a child that raises no `SIGCHLD`, or for any traced thread.
pub const ANY_KIND: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

/// Runs `work` in a copy of the calling thread, and returns its result.
///
/// # Safety
/// As for [`start`].
pub unsafe fn in_child(descriptors: Descriptors, work: impl FnOnce() -> u8) -> io::Result<u8> {
    // SAFETY: the caller vouches for `work`.
    let child = unsafe { start(descriptors, work) }?;
    let ended = retry_on_intr(|| waitpid(Some(child), ANY_KIND))?;
    let status = ended.and_then(|(_, status)| status.exit_status());
    Ok(status.ok_or(Errno::INTR)? as u8)
}

/// Starts `work` in a copy of the calling thread. The copy raises no `SIGCHLD`, and
/// a plain `wait` elsewhere cannot take its status.
///
/// # Safety
/// `work` must neither allocate nor lock: another thread may have held any lock.
pub unsafe fn start(descriptors: Descriptors, work: impl FnOnce() -> u8) -> io::Result<Pid> {
    // SAFETY: without CLONE_VM the child has a copy of all memory, as after `fork`.
    let child = unsafe {
        libc::syscall(
            libc::SYS_clone,
            descriptors as usize,
            0_usize,
            0_usize,
            0_usize,
            0_usize,
        )
    };
    if child < 0 {
        return Err(io::Error::last_os_error());
    }
    let Some(child) = Pid::from_raw(child as i32) else {
        let status = work();
        // SAFETY: this runs no handler and no destructor, which are the parent's to run.
        unsafe { libc::_exit(status.into()) }
    };
    Ok(child)
}
