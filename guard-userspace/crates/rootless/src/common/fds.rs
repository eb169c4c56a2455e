//! What `/proc` shows about the file descriptors of another process.

use guard_common::limits::access::{Access, Blocking};
use guard_linux::{file::CachedStat, proc_fields::ProcFields, thread::Thread};
use rustix::fs::{self, FileType};

/// The `/proc/PID/fdinfo` entry of a readable descriptor.
#[derive(Clone, Copy)]
pub struct FdInfo {
    pub position: u64,
    pub blocking: Blocking,
    pub is_cloexec: bool,
}

impl FdInfo {
    /// `None` unless the descriptor is open for reading.
    pub fn of(thread: Thread, fd: u32) -> Option<Self> {
        let info = ProcFields(thread.read(&format!("fdinfo/{fd}")).ok()?);
        let flags = info.open_flags()?;
        (flags as i32 & (libc::O_WRONLY | libc::O_PATH) == 0).then(|| Self {
            position: info.first::<i64>("pos").unwrap_or(0).cast_unsigned(),
            blocking: Blocking::of(flags, Access::Read),
            is_cloexec: flags as i32 & libc::O_CLOEXEC != 0,
        })
    }
}

/// The descriptors from which a process could be reading in bulk.
pub fn streamable_fds(thread: Thread) -> Vec<u32> {
    let is_streamable = |&fd: &u32| {
        let can_stream = thread.fd_stat(fd).is_ok_and(|file| match file.kind {
            FileType::CharacterDevice => is_endless_device(file),
            FileType::Directory | FileType::Unknown => false,
            _ => true,
        });
        can_stream && !matches!(fd, 1 | 2) && FdInfo::of(thread, fd).is_some()
    };
    let fds = thread.descriptors().into_iter().flatten();
    fds.filter(is_streamable).collect()
}

/// `/dev/zero`, `full`, `random` and `urandom`. A read of these can be repeated without loss.
pub fn is_endless_device(file: CachedStat) -> bool {
    let number = (fs::major(file.rdev), fs::minor(file.rdev));
    file.kind.is_char_device() && matches!(number, (1, 5 | 7..=9))
}

/// Reads through io_uring are missing from `/proc/PID/io`, and are not system calls to trace.
pub fn has_io_uring(thread: Thread) -> bool {
    let fds = thread.descriptors().into_iter().flatten();
    fds.flat_map(|fd| thread.read_link(&format!("fd/{fd}")))
        .any(|link| link == *"anon_inode:[io_uring]")
}
