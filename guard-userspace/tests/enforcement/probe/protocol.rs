//! What a probe can be asked, and how it answers.

use std::{ffi::OsString, fmt, io, os::fd::RawFd};

use serde::{Deserialize, Serialize};

use crate::support::{GIB, KIB, MIB, host};

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Opens with these `O_` flags, and answers with the descriptor.
    Open(String, i32),
    /// Opens with `openat2`, relative to a directory and with these `RESOLVE_` flags.
    OpenRestricted(RawFd, String, u64),
    /// Streams a file through the system calls of 32-bit x86.
    StreamAs32Bit(String),
    /// Keeps the descriptor that comes with the request.
    Adopt,
    Duplicate(RawFd),
    DuplicateTo(RawFd, RawFd),
    Close(RawFd),
    StopBlocking(RawFd),
    SeekTo(RawFd, u64),
    Read(RawFd, Plan),
    /// Opens, reads and closes.
    ReadFile(String, Plan),
    /// Follows the plan in each of this many threads.
    ReadInThreads(RawFd, Plan, usize),
    /// Keeps all that `read_to_end` returns, up to this many bytes.
    Slurp(String, u64),
    /// The same in reads of 1 MiB, where `read_to_end` doubles their size.
    SlurpSteadily(String, u64),
    List(String),
    /// Takes and touches this much memory.
    Grow(u64),

    /// Hands the socket over to a descendant, which answers with its pid.
    ContinueIn(Descendant),
    Exec(Vec<OsString>),
    /// Starts another probe, on the socket that comes with the request.
    StartChild,

    /// Mounts a new filesystem, in a mount namespace of the probe's own.
    Mount {
        kind: String,
        on: String,
    },
    Bind {
        from: String,
        on: String,
    },
    MakeDevice {
        path: String,
        major: u32,
        minor: u32,
    },
    Chroot(String),
    SetUser(u32),
    SetName(Vec<u8>),
    IgnoreSigterm,
    DieWithParent,
    Confine(Confinement),
    /// Makes stdout the controlling terminal, and stderr too.
    TakeTerminal,

    /// Opens a file this many times, and answers with the number of denials.
    Flood(String, u64),
    /// The same, each time as another user, so that no two events fold.
    FloodAsManyUsers(String, u64),
    /// Tries to open the file and to read the descriptor, over and over, in the background.
    StartReadLoop(String, RawFd),
    /// Answers with the number of attempts so far.
    CountAttempts,
    /// Answers with the number of attempts that got through.
    StopReadLoop,
    /// Runs this many processes that each read the file. Every other one is killed.
    Churn(String, u64),
    /// Starts up to this many threads, then ends them all.
    Crowd(u64),
    /// Starts up to this many threads, which never end.
    LeakThreads(u64),
    /// Opens a file up to this many times, and never closes it.
    LeakFiles(String, u64),
}

/// Something that a probe does to itself, which leaves it able to do less.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Confinement {
    /// Makes the system call of this number fail as on a kernel that lacks it.
    DisableCall(i64),
    /// The same for every call from this number up.
    DisableCallsFrom(i64),
    /// Takes a seccomp listener, as another sandbox would.
    Listener,
    /// Enters a Landlock domain in which only what lies beneath these directories can be read.
    Landlock(Vec<String>),
    DropCapabilities,
    NotDumpable,
    LimitFiles(u64),
    /// Sets the limit on file locks to what it is at boot, as `su` does.
    ResetLockLimit,
}

/// A system call that reads.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Way {
    Read,
    Pread,
    Readv,
    Preadv2,
    Sendfile,
    Splice,
    Aio,
    IoUring,
    /// io_uring, made to read in a worker thread.
    IoUringWorker,
    /// `read`, each time after a seek that stays in place.
    TellAndRead,
    /// `read`, each time after a seek to the start.
    RewindAndRead,
}

/// Reads of `chunk` bytes until `bound`, the end of the file or an error.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub way: Way,
    pub chunk: u64,
    pub bound: u64,
    /// Where the calls that take an offset start.
    pub offset: u64,
    /// Whether to start again at the end of the file.
    pub rewinds: bool,
}

impl Plan {
    /// Well past the usual cap of 1 MiB.
    pub const STREAM: Self = Self::up_to(2 * MIB);
    pub const SAMPLE: Self = Self::once(8);

    pub const fn up_to(bound: u64) -> Self {
        Self {
            way: Way::Read,
            chunk: 64 * KIB,
            bound,
            offset: 0,
            rewinds: false,
        }
    }

    pub const fn once(size: u64) -> Self {
        Self {
            chunk: size,
            ..Self::up_to(size)
        }
    }

    pub const fn by(self, way: Way) -> Self {
        Self { way, ..self }
    }

    /// The same reads, for long enough that an engine which acts late must have acted.
    pub const fn endless(self) -> Self {
        Self {
            bound: 64 * GIB,
            rewinds: true,
            ..self
        }
    }

    /// For reads that are to be refused.
    pub fn until_refused(self) -> Self {
        if host::is_exact() {
            self
        } else {
            self.endless()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Descendant {
    Thread,
    /// A thread that outlives the process's first one.
    LastThread,
    Fork,
    Exec,
    /// A thread other than the first calls `exec`.
    ExecFromThread,
    Session,
    /// An orphan in a session of its own.
    Daemon,
    /// New mount, pid, network, IPC, UTS and cgroup namespaces.
    Namespaces,
    UserNamespace,
}

/// How far a request got, and the error that stopped it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub amount: u64,
    pub errno: Option<i32>,
}

impl Outcome {
    pub const DENIED: Self = Self::stopped(0, libc::EACCES);
    /// All that [`Plan::SAMPLE`] asks for.
    pub const SAMPLED: Self = Self::done(Plan::SAMPLE.bound);
    /// All that [`Plan::STREAM`] asks for.
    pub const STREAMED: Self = Self::done(Plan::STREAM.bound);

    pub const fn done(amount: u64) -> Self {
        Self {
            amount,
            errno: None,
        }
    }

    pub const fn capped(amount: u64) -> Self {
        Self::stopped(amount, libc::EFBIG)
    }

    pub const fn stopped(amount: u64, errno: i32) -> Self {
        Self {
            amount,
            errno: Some(errno),
        }
    }

    /// Asserts that it is this refusal. An engine that acts late may have delivered more.
    #[track_caller]
    pub fn assert_is(self, expected: Self) {
        let is_late =
            !host::is_exact() && self.errno == expected.errno && self.amount > expected.amount;
        assert!(
            self == expected || is_late,
            "got {self:?}, and not {expected:?}"
        );
    }

    pub fn failed(amount: u64, error: &io::Error) -> Self {
        Self::stopped(amount, error.raw_os_error().unwrap_or(libc::ENOMEM))
    }
}

impl fmt::Debug for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.amount)?;
        self.errno.map_or(Ok(()), |it| {
            write!(out, ", then {}", io::Error::from_raw_os_error(it))
        })
    }
}
