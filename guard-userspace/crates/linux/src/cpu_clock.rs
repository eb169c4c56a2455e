//! The CPU time of another process, and a timer on it. Neither needs any privilege.

use std::{io, mem, ptr, time::Duration};

/// As clock_getcpuclockid(3) makes it, without the call that checks it.
fn clock_of(pid: u32) -> libc::clockid_t {
    const SCHEDULER_TIME: libc::clockid_t = 2;
    !pid.cast_signed() << 3 | SCHEDULER_TIME
}

/// `None` unless there is such a process. A thread's id is none.
pub fn of_process(pid: u32) -> Option<Duration> {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the kernel writes one `timespec`.
    let is_read = unsafe { libc::clock_gettime(clock_of(pid), &raw mut time) } == 0;
    is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

pub fn of_this_thread() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.try_into().unwrap_or_default()
}

/// Sends us one `SIGALRM`, whose value is the process's id, at the first scheduler tick that finds it running.
pub struct Timer(libc::c_int);

impl Timer {
    pub fn on(pid: u32) -> io::Result<Self> {
        // SAFETY: it is plain integers and pointers, for which zero is valid.
        let (mut event, mut expiry): (libc::sigevent, libc::itimerspec) = unsafe { mem::zeroed() };
        event.sigev_notify = libc::SIGEV_SIGNAL;
        event.sigev_signo = libc::SIGALRM;
        event.sigev_value.sival_ptr = ptr::without_provenance_mut(pid as usize);
        expiry.it_value.tv_nsec = 1;
        let mut id: libc::c_int = 0;
        // SAFETY: the kernel reads `event`, and writes its own kind of id, which is an int.
        if unsafe {
            libc::syscall(
                libc::SYS_timer_create,
                clock_of(pid),
                &raw const event,
                &raw mut id,
            )
        } != 0
        {
            return Err(io::Error::last_os_error());
        }
        let timer = Self(id);
        // SAFETY: the kernel reads `expiry`, and is asked for no old value.
        match unsafe { libc::syscall(libc::SYS_timer_settime, id, 0, &raw const expiry, 0_usize) } {
            0 => Ok(timer),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: the call touches no memory, and the timer is ours.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}
