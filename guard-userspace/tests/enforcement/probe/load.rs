//! Doing one thing very many times.

use std::{
    ffi::{CString, c_int, c_void},
    fs::File,
    io, mem,
    os::fd::BorrowedFd,
    sync::{
        Mutex, RwLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
};

use rustix::{
    fs::{Mode, OFlags},
    process::{
        Pid, Resource, Rlimit, Signal, Uid, WaitOptions, getpid, getrlimit, kill_process,
        setrlimit, waitpid,
    },
    thread::set_thread_res_uid,
};

use super::{Outcome, environment::checked};

static READ_LOOP: Mutex<Option<JoinHandle<u64>>> = Mutex::new(None);
static ATTEMPTS: AtomicU64 = AtomicU64::new(0);
static STOP: AtomicBool = AtomicBool::new(false);

fn is_denied(path: &str) -> bool {
    File::open(path).is_err_and(|error| error.raw_os_error() == Some(libc::EACCES))
}

pub fn flood(path: &str, times: u64) -> u64 {
    (0..times).filter(|_| is_denied(path)).count() as u64
}

pub fn flood_as_many(path: &str, times: u64) -> io::Result<u64> {
    const FIRST_UNUSED_UID: u32 = 3_000_000;
    let mut denials = 0;
    for user in (FIRST_UNUSED_UID..).take(times as usize) {
        set_thread_res_uid(Uid::from_raw(user), Uid::ROOT, Uid::ROOT)?;
        denials += u64::from(is_denied(path));
    }
    set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)?;
    Ok(denials)
}

pub fn start_read_loop(path: String, file: BorrowedFd<'static>) -> io::Result<()> {
    *READ_LOOP.lock().unwrap() = Some(thread::Builder::new().spawn(move || {
        let mut leaks = 0;
        while !STOP.load(Relaxed) {
            leaks += u64::from(!is_denied(&path));
            leaks += u64::from(rustix::io::read(file, &mut [0; 8]).is_ok());
            ATTEMPTS.fetch_add(2, Relaxed);
        }
        leaks
    })?);
    Ok(())
}

pub fn attempts() -> u64 {
    ATTEMPTS.load(Relaxed)
}

pub fn stop_read_loop() -> u64 {
    STOP.store(true, Relaxed);
    READ_LOOP.lock().unwrap().take().unwrap().join().unwrap()
}

/// Answers with the number of processes that read the file and ended as planned.
pub fn churn(path: &str, times: u64) -> io::Result<u64> {
    struct ChildTask {
        path: CString,
        killed: bool,
    }

    extern "C" fn run(task: *mut c_void) -> c_int {
        // SAFETY: the parent owns the errand, and is suspended until this child ends.
        let task = unsafe { &*task.cast::<ChildTask>() };
        let Ok(file) = rustix::fs::open(&*task.path, OFlags::RDONLY, Mode::empty()) else {
            return 1;
        };
        // The first read starts the file's counts, and the second records the reader's memory.
        if (0..2).any(|_| rustix::io::read(&file, &mut [0; 8]).is_err()) {
            return 1;
        }
        c_int::from(task.killed && kill_process(getpid(), Signal::KILL).is_err())
    }

    let mut task = ChildTask {
        path: CString::new(path)?,
        killed: false,
    };
    let mut stack = vec![0_u128; 4096];
    let mut completed = 0;
    for _ in 0..times {
        task.killed = !task.killed;
        // Sharing memory, as `posix_spawn` does, is many times faster under emulation.
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        let top = stack.as_mut_ptr_range().end.cast();
        // SAFETY: the child has a stack of its own, and only makes system calls.
        let child = checked(unsafe { libc::clone(run, top, flags, (&raw mut task).cast()) })?;
        let (_, status) = waitpid(Pid::from_raw(child as i32), WaitOptions::empty())?.unwrap();
        completed += u64::from(status.exit_status() == (!task.killed).then_some(0));
    }
    Ok(completed)
}

pub fn crowd(bound: u64) -> Outcome {
    let gate = RwLock::new(());
    thread::scope(|scope| {
        let _closed = gate.write();
        for started in 0..bound {
            if let Err(error) = thread::Builder::new().spawn_scoped(scope, || drop(gate.read())) {
                return Outcome::failed(started, &error);
            }
        }
        Outcome::done(bound)
    })
}

pub fn leak_threads(bound: u64) -> Outcome {
    leak(bound, || {
        thread::Builder::new().stack_size(32 << 10).spawn(|| {
            loop {
                thread::park()
            }
        })
    })
}

pub fn leak_files(path: &str, bound: u64) -> io::Result<Outcome> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )?;
    Ok(leak(bound, || File::open(path)))
}

fn leak<T>(bound: u64, make: impl Fn() -> io::Result<T>) -> Outcome {
    (0..bound)
        .find_map(|made| Some(Outcome::failed(made, &make().map(mem::forget).err()?)))
        .unwrap_or(Outcome::done(bound))
}
