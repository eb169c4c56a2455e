//! Asks the scheduler to run the calling thread soon after it wakes.

/// Shorter than the default on any machine, and long enough for one of the watcher's polls.
const SLICE_NS: u64 = 500_000;

/// From Linux 6.12, a thread with a shorter slice preempts others as it wakes. That takes no
/// privilege, and gives it no more CPU time in total.
pub fn request_short_slice() {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: 0,
        sched_flags: libc::SCHED_FLAG_KEEP_POLICY as u64,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: SLICE_NS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads the structure, whose size is in its first field.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}
