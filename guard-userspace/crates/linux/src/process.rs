//! The few process controls that have no safe wrapper.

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

use crate::{signal, user::User};

static INHERITED_MEMLOCK: OnceLock<Rlimit> = OnceLock::new();

/// Before 5.11, maps count against this limit.
pub fn raise_memlock_limit() {
    let inherited = *INHERITED_MEMLOCK.get_or_init(|| getrlimit(Resource::Memlock));
    if setrlimit(
        Resource::Memlock,
        Rlimit {
            current: None,
            maximum: None,
        },
    )
    .is_err()
    {
        let _ = setrlimit(
            Resource::Memlock,
            Rlimit {
                current: inherited.maximum,
                ..inherited
            },
        );
    }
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
    // The folder has a link for each thread, and two more.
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

/// Has a command start as it would have without the guard in between.
pub fn restore_before_exec(command: &mut Command, signals: signal::Inherited, user: Option<User>) {
    let memlock = INHERITED_MEMLOCK.get().copied();
    let restore = move || {
        if let Some(limit) = memlock {
            setrlimit(Resource::Memlock, limit)?;
        }
        if let Some(user) = &user {
            user.take_over_thread()?;
        }
        signals.restore()
    };
    // SAFETY: the closure only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(restore) };
}

/// Makes this process the parent of its descendants' orphans, and says whether it could. Older releases of gVisor cannot.
pub fn adopt_orphans() -> bool {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).is_ok()
}

/// Lifts the soft limit on open files as far as it goes.
pub fn raise_file_limit() {
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: files.maximum,
            ..files
        },
    );
}

/// Gives up all that this process was given but stderr, so that whoever is at the
/// other end can see the command close it.
pub fn release_inherited_descriptors() {
    close_beyond_stdio();
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(&null);
        let _ = rustix::stdio::dup2_stdout(&null);
    }
}

/// Closes what this process was given beyond stdio. Everything that it opens itself is close-on-exec.
fn close_beyond_stdio() {
    let entries = std::fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    let numbers: Vec<i32> = entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    // Such a lock does not pass to a child, so it is held here on the command's behalf.
    let has_posix_lock = |number| {
        std::fs::read_to_string(format!("/proc/self/fdinfo/{number}"))
            .is_ok_and(|info| info.contains("POSIX"))
    };
    for number in numbers
        .into_iter()
        .filter(|&number| number > 2 && !has_posix_lock(number))
    {
        // SAFETY: no Rust value owns a descriptor that lacks the close-on-exec flag.
        unsafe {
            if libc::fcntl(number, libc::F_GETFD) == 0 {
                libc::close(number);
            }
        }
    }
}

/// One huge page is more than an idle guard's whole heap.
pub fn shun_huge_pages() {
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
