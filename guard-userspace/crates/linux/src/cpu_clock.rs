//! The CPU time of another process, and a timer on it. Neither needs any privilege.

use std::{io, mem, ptr, time::Duration};

use libc::{SYS_timer_create, SYS_timer_delete, SYS_timer_settime, syscall};
use nix::errno::Errno;

/// The id that clock_getcpuclockid(3) computes, without its system call to validate the pid.
fn clock_of(pid: u32) -> libc::clockid_t {
    const CPUCLOCK_SCHED: libc::clockid_t = 2;
    !pid.cast_signed() << 3 | CPUCLOCK_SCHED
}

/// `None` if there is no such process, or if `pid` is a thread other than the main one.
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

/// Sends us one `SIGALRM`, carrying the pid, at the first scheduler tick in which a process runs.
pub struct CpuTimer(libc::c_int);

impl CpuTimer {
    pub fn on(pid: u32) -> io::Result<Self> {
        // SAFETY: both are plain integers and pointers, for which zero is valid.
        let (mut event, mut expiry): (libc::sigevent, libc::itimerspec) = unsafe { mem::zeroed() };
        event.sigev_notify = libc::SIGEV_SIGNAL;
        event.sigev_signo = libc::SIGALRM;
        event.sigev_value.sival_ptr = ptr::without_provenance_mut(pid as usize);
        expiry.it_value.tv_nsec = 1;
        let mut id: libc::c_int = 0;
        // SAFETY: the kernel reads `event`, and writes its own kind of id, which is an int.
        let created = unsafe { syscall(SYS_timer_create, clock_of(pid), &event, &raw mut id) };
        let timer = Errno::result(created).map(|_| Self(id))?;
        // SAFETY: the kernel reads `expiry`, and is asked for no old value.
        Errno::result(unsafe { syscall(SYS_timer_settime, id, 0, &expiry, 0_usize) })?;
        Ok(timer)
    }
}

impl Drop for CpuTimer {
    fn drop(&mut self) {
        // SAFETY: the call touches no memory, and the timer is ours.
        unsafe { syscall(SYS_timer_delete, self.0) };
    }
}
