//! The calls and the programs that are timed.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{FromRawFd, OwnedFd},
        unix::fs::FileExt,
    },
    process::{Command, Stdio},
    ptr,
    time::Instant,
};

use anyhow::{Result, ensure};

use crate::report::median;

/// A batch of reads is short, so that most batches meet no interrupt. It is still long enough to
/// include one renewal of the eBPF fast path.
const READS: Batches = Batches {
    batches: 101,
    calls: 512,
};
const OPENS: Batches = Batches {
    batches: 101,
    calls: 32,
};
const FORKS: Batches = Batches {
    batches: 15,
    calls: 50,
};
const RUNS: Batches = Batches {
    batches: 3,
    calls: 1,
};
/// One interrupt shows in a run this short, so its median needs more runs.
const SHORT_RUNS: Batches = Batches {
    batches: 15,
    calls: 1,
};

struct Batches {
    batches: usize,
    calls: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum BenchMeasure {
    Read,
    Write,
    Open,
    Pipe,
    Proc,
    Sys,
    Null,
    Terminal,
    Zero,
    Bulk,
    Capped,
    Fork,
    Exec,
    Rg,
    Git,
    Cc,
    Ps,
}

impl BenchMeasure {
    /// Nanoseconds for one call, or one run of a program.
    pub fn run(self) -> Result<f64> {
        match self {
            Self::Read => {
                let file = File::open("unit.c")?;
                time(READS, || file.read_exact_at(&mut [0], 0))
            }
            Self::Write => {
                let file = tempfile::tempfile_in(".")?;
                time(READS, || file.write_all_at(b"x", 0))
            }
            Self::Open => time(OPENS, || File::open("unit.c").map(drop)),
            Self::Pipe => {
                let (mut reader, mut writer) = io::pipe()?;
                time(READS, || {
                    writer.write_all(b"x")?;
                    reader.read_exact(&mut [0])
                })
            }
            Self::Proc => open_and_read("/proc/self/stat"),
            Self::Sys => open_and_read("/sys/devices/system/cpu/online"),
            Self::Null => {
                let mut null = File::open("/dev/null")?;
                time(READS, || null.read(&mut [0]).map(drop))
            }
            Self::Terminal => poll_terminal(),
            Self::Zero => {
                let mut zero = File::open("/dev/zero")?;
                time(READS, || zero.read_exact(&mut [0; 32]))
            }
            Self::Bulk => {
                let (mut zero, mut buffer) = (File::open("/dev/zero")?, [0; 8192]);
                time(OPENS, || zero.read_exact(&mut buffer))
            }
            Self::Capped => time(OPENS, || {
                File::open("/dev/urandom")?.read_exact(&mut [0; 32])
            }),
            Self::Fork => time(FORKS, fork_and_wait),
            Self::Exec => program(FORKS, &["true"]),
            Self::Rg => program(RUNS, &["rg", "--threads=2", "--count", "needle", "tree"]),
            Self::Git => program(
                RUNS,
                &["git", "--no-optional-locks", "-C", "tree", "status"],
            ),
            Self::Cc => program(RUNS, &["cc", "-O2", "-c", "unit.c"]),
            Self::Ps => program(SHORT_RUNS, &["ps", "aux"]),
        }
    }
}

/// The median of several batches, after one call that warms the caches.
fn time(
    Batches { batches, calls }: Batches,
    mut call: impl FnMut() -> io::Result<()>,
) -> Result<f64> {
    call()?;
    let mut means = Vec::new();
    for _ in 0..batches {
        let started = Instant::now();
        for _ in 0..calls {
            call()?;
        }
        means.push(started.elapsed().as_nanos() as f64 / f64::from(calls));
    }
    Ok(median(means))
}

fn open_and_read(path: &str) -> Result<f64> {
    let mut buffer = [0; 1024];
    time(OPENS, || File::open(path)?.read(&mut buffer).map(drop))
}

/// Reads a new terminal with no input, since input would make a kernel thread run too.
fn poll_terminal() -> Result<f64> {
    let (mut master, mut slave) = (0, 0);
    let (name, settings, size) = (ptr::null_mut(), ptr::null(), ptr::null());
    // SAFETY: only the two numbers are written, and they are then descriptors that nothing else owns.
    let (_master, mut terminal) = unsafe {
        ensure!(
            libc::openpty(&raw mut master, &raw mut slave, name, settings, size) == 0
                && libc::fcntl(slave, libc::F_SETFL, libc::O_NONBLOCK) == 0,
            io::Error::last_os_error()
        );
        (OwnedFd::from_raw_fd(master), File::from_raw_fd(slave))
    };
    time(READS, || match terminal.read(&mut [0]) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
        outcome => Err(io::Error::other(format!("the read gave {outcome:?}"))),
    })
}

fn fork_and_wait() -> io::Result<()> {
    // SAFETY: the child only exits, and `waitpid` is given no address.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(0),
            child if child > 0 && libc::waitpid(child, ptr::null_mut(), 0) == child => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

fn program(size: Batches, words: &[&str]) -> Result<f64> {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).stdout(Stdio::null());
    time(size, || match command.status()? {
        status if status.success() => Ok(()),
        status => Err(io::Error::other(format!("{words:?} ended with {status}"))),
    })
}
