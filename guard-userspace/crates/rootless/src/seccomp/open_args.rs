//! Decodes the path and flags of `open`, `openat` and `openat2`.

use std::io;

use guard_linux::thread::Thread;
use guard_resolve::PathLookup;
use rustix::fs::{OFlags, ResolveFlags};

use crate::common::{Syscall, SyscallKind};

/// An open with any of these flags cannot lead to a read of a file.
pub const READS_NOTHING: i32 = libc::O_PATH | libc::O_DIRECTORY | libc::O_WRONLY;

/// `None` for an open that the kernel will reject whatever its path.
pub fn decode(syscall: &Syscall) -> io::Result<Option<(PathLookup, OFlags)>> {
    let (thread, args) = (syscall.thread, syscall.args);
    let (dir, path, flags, resolve_flags) = match syscall.kind {
        SyscallKind::Open => (libc::AT_FDCWD, args[0], args[1], 0),
        SyscallKind::OpenAt => (args[0] as i32, args[1], args[2], 0),
        _ => {
            let how = thread.read_integers(args[2], 8, 3)?;
            if is_invalid_open_how(thread, args[2], args[3])? {
                return Ok(None);
            }
            (args[0] as i32, args[1], how[0], how[2])
        }
    };
    let flags = OFlags::from_bits_retain(flags as u32);
    let lookup = PathLookup {
        thread,
        dirfd: dir,
        path: thread.read_path(path)?,
        follows_last_link: !flags.contains(OFlags::NOFOLLOW),
        resolve_flags: ResolveFlags::from_bits_retain(resolve_flags),
    };
    Ok(Some((lookup, flags)))
}

/// Unlike `open`, `openat2` rejects unknown flags. To learn whether this kernel would, we pass it
/// the caller's `open_how` with no file: it validates the structure before it looks for one.
fn is_invalid_open_how(thread: Thread, address: u64, size: u64) -> io::Result<bool> {
    if size > rustix::param::page_size() as u64 {
        return Ok(true);
    }
    let bytes = thread.read_integers(address, 1, size as usize)?;
    let how: Vec<_> = bytes.into_iter().map(|byte| byte as u8).collect();
    // SAFETY: the kernel reads the empty path and `how`, and with no directory it opens nothing.
    unsafe { libc::syscall(libc::SYS_openat2, -1, c"".as_ptr(), how.as_ptr(), how.len()) };
    let errno = io::Error::last_os_error().raw_os_error().unwrap_or(0);
    Ok(matches!(errno, libc::EINVAL | libc::E2BIG | libc::EAGAIN))
}
