//! Finds whether a thread is blocked on a FIFO or a terminal, and on which.
//!
//! `wchan` comes first, since it needs no right to trace. Asking for more without that right makes
//! Yama write to the kernel's log, so it is done only for a likely thread, and until it fails.

use std::{
    ffi::OsString,
    io::ErrorKind,
    iter,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use guard_events::model::Writer;
use guard_linux::{file::CachedStat, thread::Thread};
use rustix::fs::{FileType, Mode, major, minor};

use crate::{
    common::{Syscall, SyscallKind},
    watch::{blocked_call, reader_threads},
};

/// A process with more is a server, and the rest are not looked at.
const MAX_DESCRIPTORS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitKind {
    /// For a FIFO's other end to be opened.
    Open,
    FifoRead(u32),
    TerminalRead(u32),
}

#[derive(Clone, Debug)]
pub struct BlockedThread {
    pub thread: Thread,
    pub kind: WaitKind,
    /// `None` if we may not trace the thread.
    pub call: Option<Syscall>,
    /// `None` for an open, if we may not trace the thread.
    pub path: Option<PathBuf>,
    /// It is blocked in an open, but the kernel does not say whether of a FIFO.
    pub is_in_doubt: bool,
    /// It has read nothing for as long as this stays the same.
    bytes_read: Option<u64>,
}

impl BlockedThread {
    pub fn of(thread: Thread, is_untraceable: &mut bool) -> Option<Self> {
        let wchan = thread.read_task_file("wchan").ok()?;
        // Before Linux 5.6, every call on a pipe waits in one place. Before 5.16, an x86 kernel
        // without frame pointers names no place at all. Only the call can tell then.
        let is_vague = wchan == b"pipe_wait" || wchan == b"0" && sleeps_unnamed(thread);
        let (kind, call) = match is_vague {
            true => find_by_call(thread, is_untraceable)?,
            false => find_by_wchan(thread, &wchan, is_untraceable)?,
        };
        Some(Self {
            thread,
            kind,
            call,
            path: match kind {
                WaitKind::Open => call.as_ref().and_then(opened_path),
                WaitKind::FifoRead(fd) | WaitKind::TerminalRead(fd) => {
                    thread.read_link(&format!("fd/{fd}")).ok()
                }
            },
            is_in_doubt: is_vague && kind == WaitKind::Open,
            bytes_read: reader_threads::bytes_read_by(thread),
        })
    }

    /// A signal may have made it repeat its call meanwhile.
    pub fn is_same_wait(&self, other: &Self) -> bool {
        (self.thread, self.kind, &self.path, self.bytes_read)
            == (other.thread, other.kind, &other.path, other.bytes_read)
    }

    /// False if the wait has just ended by itself.
    pub fn is_repeated_by(&self, next: &Syscall) -> bool {
        (self.call).is_some_and(|it| (it.kind, &it.args[..2]) == (next.kind, &next.args[..2]))
            && reader_threads::bytes_read_by(self.thread) == self.bytes_read
    }

    /// Whether it waits for a FIFO's bytes, and was not handed that FIFO as its stdin.
    pub fn wants_fifo_input(&self) -> bool {
        let writes = |call: &Syscall| match call.kind {
            SyscallKind::Open => call.args[1] as i32 & libc::O_WRONLY != 0,
            SyscallKind::OpenAt => call.args[2] as i32 & libc::O_WRONLY != 0,
            _ => (call.thread.read_integers(call.args[2], 8, 1))
                .map_or(true, |flags| flags[0] as i32 & libc::O_WRONLY != 0),
        };
        match self.kind {
            WaitKind::Open => !self.call.as_ref().is_some_and(writes),
            WaitKind::FifoRead(fd) => fd != 0,
            WaitKind::TerminalRead(_) => false,
        }
    }
}

impl WaitKind {
    pub fn writer(self) -> Writer {
        match self {
            Self::Open => Writer::Nobody,
            Self::FifoRead(_) => Writer::Process,
            Self::TerminalRead(_) => Writer::Terminal,
        }
    }

    fn is_made_by(self, call: &Syscall) -> bool {
        match self {
            Self::Open => call.path_index().is_some(),
            Self::FifoRead(fd) | Self::TerminalRead(fd) => call.read_fd() == Some(fd),
        }
    }
}

fn find_by_wchan(
    thread: Thread,
    wchan: &[u8],
    is_untraceable: &mut bool,
) -> Option<(WaitKind, Option<Syscall>)> {
    let candidates = match wchan {
        b"wait_for_partner" | b"fifo_open" => vec![WaitKind::Open],
        name if name.ends_with(b"pipe_read") => fifo_reads(thread),
        b"wait_woken" | b"n_tty_read" => terminal_reads(thread),
        _ => return None,
    };
    candidates.first()?;
    let call = match (!*is_untraceable).then(|| blocked_call::read_or_open(thread)) {
        Some(Ok(call)) => Some(call?),
        Some(Err(error)) if error.kind() != ErrorKind::PermissionDenied => return None,
        _ => None,
    };
    *is_untraceable = call.is_none();
    let kind = match &call {
        Some(call) => candidates.into_iter().find(|it| it.is_made_by(call))?,
        None => guess(thread, &candidates)?,
    };
    Some((kind, call))
}

fn find_by_call(thread: Thread, is_untraceable: &mut bool) -> Option<(WaitKind, Option<Syscall>)> {
    *is_untraceable = *is_untraceable || thread.check_ptrace_access().is_err();
    (!*is_untraceable).then_some(())?;
    let call = blocked_call::read_or_open(thread).ok()??;
    let reads = [fifo_reads, terminal_reads].into_iter();
    let kind = iter::once(WaitKind::Open)
        .chain(reads.flat_map(|find| find(thread)))
        .find(|it| it.is_made_by(&call))?;
    Some((kind, Some(call)))
}

/// A thread that runs has no `wchan` on any kernel, and may have fallen asleep since it was read.
fn sleeps_unnamed(thread: Thread) -> bool {
    reader_threads::stat_of(thread).is_some_and(|it| it.state == 'S')
        && thread.read_task_file("wchan").is_ok_and(|it| it == b"0")
}

pub fn open_files(process: Thread) -> impl Iterator<Item = (u32, CachedStat)> {
    let fds = process.descriptors().into_iter().flatten();
    (fds.take(MAX_DESCRIPTORS)).filter_map(move |fd| Some((fd, process.fd_stat(fd).ok()?)))
}

/// A process that can write to the FIFO itself means to wait on it, as a daemon or a jobserver does.
fn fifo_reads(thread: Thread) -> Vec<WaitKind> {
    let fifos = Vec::from_iter(open_files(thread).filter(|(fd, file)| {
        file.kind.is_fifo() && (thread.read_link(&format!("fd/{fd}"))).is_ok_and(|it| it.has_root())
    }));
    let is_written = |fifo: &CachedStat| {
        (fifos.iter()).any(|(fd, it)| it.is(fifo) && thread.fd_mode(*fd).contains(Mode::WUSR))
    };
    let only_read = fifos.iter().filter(|(_, fifo)| !is_written(fifo));
    only_read.map(|it| WaitKind::FifoRead(it.0)).collect()
}

fn terminal_reads(thread: Thread) -> Vec<WaitKind> {
    let terminals = open_files(thread).filter(|(_, file)| is_terminal(file));
    terminals.map(|it| WaitKind::TerminalRead(it.0)).collect()
}

/// Consoles, serial ports, `/dev/tty` and `/dev/pts/*`, by the kernel's `devices.txt`.
pub fn is_terminal(file: &CachedStat) -> bool {
    let number = (major(file.rdev), minor(file.rdev));
    file.kind.is_char_device() && matches!(number, (4 | 136..=143 | 166 | 188, _) | (5, 0 | 1))
}

/// Without the call, a descriptor is blamed only if no other could be the one.
fn guess(thread: Thread, candidates: &[WaitKind]) -> Option<WaitKind> {
    let is_readable = |fd: u32| !matches!(fd, 1 | 2) && thread.fd_mode(fd).contains(Mode::RUSR);
    match *candidates {
        [WaitKind::Open] => Some(WaitKind::Open),
        // A program that has opened a FIFO is done with its stdin, or never wanted it.
        [WaitKind::FifoRead(fd)] => (open_files(thread))
            .all(|(other, file)| {
                other == fd || other == 0 || !file.kind.is_fifo() || !is_readable(other)
            })
            .then_some(WaitKind::FifoRead(fd)),
        [.., last @ WaitKind::TerminalRead(_)] => (open_files(thread))
            .all(|(fd, file)| !matches!(file.kind, FileType::Socket | FileType::Unknown) || fd <= 2)
            .then_some(last),
        _ => None,
    }
}

fn opened_path(call: &Syscall) -> Option<PathBuf> {
    let index = call.path_index()?;
    let name = PathBuf::from(OsString::from_vec(
        call.thread.read_path(call.args[index]).ok()?,
    ));
    let dir = match call.args[0] as i32 {
        dir if index != 0 && dir != libc::AT_FDCWD => format!("fd/{dir}"),
        _ => "cwd".into(),
    };
    let dir = call.thread.read_link(&dir).unwrap_or_default();
    Some(Path::components(&dir.join(name)).collect())
}
