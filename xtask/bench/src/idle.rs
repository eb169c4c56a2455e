//! Many tagged processes that do nothing.

use std::{
    env,
    ffi::{c_int, c_void},
    io::{self, BufRead, BufReader},
    process::{Child, Command, Stdio},
    ptr, thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use crate::guard::BenchGuard;

const PROCESSES: usize = 10_000;
/// `exec`'s watcher inspects each new process once. That is no part of what a call costs.
const SETTLING: Duration = Duration::from_secs(10);
const STACK_WORDS: usize = 256;

pub struct IdleProcesses(Child);

impl IdleProcesses {
    pub fn under(guard: &BenchGuard) -> Result<Self> {
        let [program, flags @ ..] = guard.exec();
        let mut process = Command::new(program)
            .args(flags)
            .arg(env::current_exe()?)
            .arg("crowd")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let stdout = process.stdout.take().context("the pipe is missing")?;
        let crowd = Self(process);
        let has_started = BufReader::new(stdout).lines().next().is_some();
        ensure!(has_started, "the idle processes did not start");
        thread::sleep(SETTLING);
        Ok(crowd)
    }
}

impl Drop for IdleProcesses {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// The processes share their memory and descriptors, so that a small machine holds them.
pub fn run() -> Result<()> {
    let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::SIGCHLD;
    for _ in 0..PROCESSES {
        let stack = Vec::leak(vec![0_u128; STACK_WORDS]).as_mut_ptr_range().end;
        // SAFETY: the stack is aligned, never freed and the child's alone, and the child touches nothing else.
        let pid = unsafe { libc::clone(wait_for_stdin, stack.cast(), flags, ptr::null_mut()) };
        ensure!(pid > 0, io::Error::last_os_error());
    }
    println!("started");
    // SAFETY: the call is given no address.
    while unsafe { libc::wait(ptr::null_mut()) } > 0 {}
    Ok(())
}

extern "C" fn wait_for_stdin(_: *mut c_void) -> c_int {
    let mut byte = 0_u8;
    // SAFETY: the buffer holds the one byte that is asked for.
    unsafe { libc::syscall(libc::SYS_read, 0, &raw mut byte, 1) as c_int }
}
