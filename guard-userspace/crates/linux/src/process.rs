//! Controls this process: its limits, descriptors and memory, and how it forks and execs.

use std::{
    fs::File,
    hash::{BuildHasher, RandomState},
    io,
    os::unix::{fs::MetadataExt, process::CommandExt},
    process::Command,
    sync::OnceLock,
};

use nix::unistd::{self, ForkResult};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};

use crate::{signal, thread::numeric_entries, user::SudoUser};

static INHERITED_MEMLOCK: OnceLock<Rlimit> = OnceLock::new();

/// Before Linux 5.11, BPF maps count against `RLIMIT_MEMLOCK`.
pub fn raise_memlock_limit() {
    INHERITED_MEMLOCK.get_or_init(|| getrlimit(Resource::Memlock));
    let unlimited = Rlimit {
        current: None,
        maximum: None,
    };
    if setrlimit(Resource::Memlock, unlimited).is_err() {
        raise_to_hard_limit(Resource::Memlock);
    }
}

pub fn raise_file_limit() {
    raise_to_hard_limit(Resource::Nofile);
}

fn raise_to_hard_limit(resource: Resource) {
    let mut limit = getrlimit(resource);
    limit.current = limit.maximum;
    let _ = setrlimit(resource, limit);
}

pub fn random() -> io::Result<u64> {
    let mut bytes = [0; 8];
    match rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()) {
        // Before Linux 3.17. The standard library then seeds its hashers from `/dev/urandom`.
        Err(rustix::io::Errno::NOSYS) => Ok(RandomState::new().hash_one(())),
        outcome => Ok(outcome.map(|_| u64::from_ne_bytes(bytes))?),
    }
}

/// Forks, and returns the child's id in the parent.
pub fn fork() -> io::Result<Option<Pid>> {
    // The directory's link count is the number of threads, plus two.
    if std::fs::metadata("/proc/self/task").is_ok_and(|threads| threads.nlink() > 3) {
        return Err(io::Error::other(
            "cannot fork once a thread has been started",
        ));
    }
    // SAFETY: with one thread, the child inherits no lock that another holds.
    Ok(match unsafe { unistd::fork() }? {
        ForkResult::Parent { child } => Pid::from_raw(child.as_raw()),
        ForkResult::Child => None,
    })
}

/// Makes a command start with the limit, user and signals that it would have had without the guard.
pub fn restore_before_exec(
    command: &mut Command,
    signals: signal::InheritedSignals,
    user: Option<SudoUser>,
) {
    let memlock = INHERITED_MEMLOCK.get().copied();
    let restore = move || {
        if let Some(limit) = memlock {
            setrlimit(Resource::Memlock, limit)?;
        }
        if let Some(user) = &user {
            user.switch_permanently()?;
        }
        signals.restore()
    };
    // SAFETY: the closure only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(restore) };
}

/// Makes this process the parent of its orphaned descendants. False on older releases of gVisor.
pub fn become_subreaper() -> bool {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).is_ok()
}

/// Closes the inherited descriptors except stderr, so that the other end of a pipe sees
/// end-of-file when the command closes its copy.
pub fn release_inherited_descriptors() {
    close_beyond_stdio();
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(&null);
        let _ = rustix::stdio::dup2_stdout(&null);
    }
}

/// Inherited descriptors are those without close-on-exec, which we set on all that we open.
fn close_beyond_stdio() {
    let entries = numeric_entries("/proc/self/fd").into_iter().flatten();
    let numbers: Vec<_> = entries.map(u32::cast_signed).collect();
    // A child does not inherit a POSIX lock, so this process keeps it on the command's behalf.
    let has_posix_lock = |fd| {
        std::fs::read_to_string(format!("/proc/self/fdinfo/{fd}"))
            .is_ok_and(|info| info.contains("POSIX"))
    };
    for fd in (numbers.into_iter()).filter(|&fd| fd > 2 && !has_posix_lock(fd)) {
        // SAFETY: no Rust value owns a descriptor that lacks the close-on-exec flag.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == 0 {
                libc::close(fd);
            }
        }
    }
}

/// One huge page is more than an idle guard's whole heap.
pub fn disable_huge_pages() {
    let _ = rustix::thread::disable_transparent_huge_pages(true);
}

/// Hands memory that start-up or a reload has freed back to the kernel.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is not in use.
    unsafe {
        libc::malloc_trim(0)
    };
}
