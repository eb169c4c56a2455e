//! Inspects a thread of another process, through `/proc` and `process_vm_readv`.
//!
//! Names stay raw bytes, and no descriptor is held. `procfs::Process` offers neither.

use std::{
    fs, io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use procfs::FromRead;
use rustix::{
    fs::{Mode, OFlags, Stat},
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};

use crate::{file, file::CachedStat, proc_fields::ProcFields};

/// A thread id in our pid namespace, which must be that of `/proc`. 0 stands for an unknown thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Thread(pub u32);

impl From<Pid> for Thread {
    fn from(id: Pid) -> Self {
        Self(id.as_raw_pid().cast_unsigned())
    }
}

impl Thread {
    pub fn proc_dir(self) -> PathBuf {
        format!("/proc/{}", self.0).into()
    }

    fn path(self, name: &str) -> String {
        format!("/proc/{}/{name}", self.0)
    }

    /// Opens a link such as `cwd` or `fd/3` with `O_PATH`, which calls no driver.
    pub fn open_path(self, link: &str) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        Ok(rustix::fs::open(self.path(link), flags, Mode::empty())?)
    }

    pub fn stat(self, link: &str) -> io::Result<Stat> {
        Ok(rustix::fs::stat(self.path(link))?)
    }

    pub fn fd_stat(self, fd: u32) -> io::Result<CachedStat> {
        CachedStat::at(rustix::fs::CWD, self.path(&format!("fd/{fd}")))
    }

    /// `RUSR` if a descriptor can be read, and `WUSR` if it can be written.
    pub fn fd_mode(self, fd: u32) -> Mode {
        let link = rustix::fs::lstat(self.path(&format!("fd/{fd}")));
        link.map_or(Mode::empty(), |it| Mode::from_raw_mode(it.st_mode))
    }

    /// Whether a descriptor is open on the `/proc/PID/mem` of any process.
    pub fn fd_is_proc_mem(self, fd: u32) -> bool {
        let path = self.read_link(&format!("fd/{fd}"));
        path.is_ok_and(|it| it.starts_with("/proc") && it.ends_with("mem"))
    }

    pub fn read_link(self, link: &str) -> io::Result<PathBuf> {
        fs::read_link(self.path(link))
    }

    pub fn read(self, name: &str) -> io::Result<Vec<u8>> {
        file::read_proc(self.path(name))
    }

    /// Fails unless we may trace the thread. Reading this file takes the same permission.
    pub fn check_ptrace_access(self) -> io::Result<()> {
        self.read("syscall").map(drop)
    }

    pub fn status(self) -> io::Result<ProcFields> {
        self.read("status").map(ProcFields)
    }

    /// The I/O counters of the whole process.
    pub fn io(self) -> io::Result<ProcFields> {
        self.read("io").map(ProcFields)
    }

    pub fn tgid(self) -> io::Result<u32> {
        self.status()?.first("Tgid")
    }

    /// A process that is not dumpable can be inspected only by root, who owns its files in `/proc`.
    pub fn is_dumpable(self) -> bool {
        self.stat("status").is_ok_and(|it| it.st_uid != 0)
    }

    pub fn real_uid(self) -> io::Result<u32> {
        self.status()?.first("Uid")
    }

    /// The device number of its controlling terminal, or 0.
    pub fn terminal(self) -> Option<u64> {
        let stat = procfs::process::Stat::from_read(&*self.read("stat").ok()?).ok()?;
        Some(stat.tty_nr.cast_unsigned().into())
    }

    /// The numbers of its descriptors, lowest first.
    pub fn descriptors(self) -> io::Result<impl Iterator<Item = u32>> {
        numeric_entries(self.path("fd"))
    }

    /// All the threads of its process.
    pub fn threads(self) -> Vec<Self> {
        let ids = numeric_entries(self.path("task"));
        ids.into_iter().flatten().map(Self).collect()
    }

    /// Reads a file under `task/`, which covers this thread alone and not its whole process.
    pub fn read_task_file(self, name: &str) -> io::Result<Vec<u8>> {
        self.read(&format!("task/{}/{name}", self.0))
    }

    /// Copies one of its descriptors into this process. Docker's default profile forbids this.
    pub fn duplicate_fd(self, fd: u32) -> io::Result<OwnedFd> {
        let pid = Pid::from_raw(self.tgid()? as i32).ok_or(io::ErrorKind::NotFound)?;
        let pidfd = pidfd_open(pid, PidfdFlags::empty())?;
        Ok(pidfd_getfd(pidfd, fd as i32, PidfdGetfdFlags::empty())?)
    }

    /// Whether it is in our own namespace of this kind, such as `user`.
    pub fn shares_namespace(self, kind: &str) -> bool {
        let link = format!("ns/{kind}");
        self.read_link(&link).ok() == Self(std::process::id()).read_link(&link).ok()
    }

    pub fn comm(self) -> Option<String> {
        let line = self.read("comm").ok()?;
        line.strip_suffix(b"\n").map(guard_text::decode)
    }

    pub fn exe(self) -> Option<String> {
        self.link_text("exe")
    }

    pub fn cwd(self) -> Option<String> {
        self.link_text("cwd")
    }

    fn link_text(self, link: &str) -> Option<String> {
        let path = self.read_link(link).ok()?;
        Some(guard_text::decode(path.as_os_str().as_bytes()))
    }

    /// Its cgroup in the v1 hierarchy of this controller, or in v2 if `controller` is empty.
    pub fn cgroup(self, controller: &str) -> Option<Vec<u8>> {
        let lines = self.read("cgroup").ok()?;
        lines.split(|&byte| byte == b'\n').find_map(|line| {
            let mut parts = line.splitn(3, |&byte| byte == b':').skip(1);
            let mut controllers = parts.next()?.split(|&byte| byte == b',');
            let matches = controllers.any(|name| name == controller.as_bytes());
            parts.next().filter(|_| matches).map(Vec::from)
        })
    }

    /// Copies from its memory, and stops early at an unmapped page.
    fn read_memory(self, address: u64, into: &mut [u8]) -> io::Result<usize> {
        let span = |start: usize| libc::iovec {
            iov_base: start as _,
            iov_len: into.len(),
        };
        let (theirs, mut ours) = (span(address as usize), span(0));
        ours.iov_base = into.as_mut_ptr().cast();
        // SAFETY: the kernel writes only within `into`, and checks the other address.
        let copied = unsafe { libc::process_vm_readv(self.0 as i32, &ours, 1, &theirs, 1, 0) };
        usize::try_from(copied).map_err(|_| io::Error::last_os_error())
    }

    /// An array of `count` integers in its memory, each of `width` bytes.
    pub fn read_integers(self, address: u64, width: usize, count: usize) -> io::Result<Vec<u64>> {
        let mut bytes = vec![0; width * count];
        if self.read_memory(address, &mut bytes)? < bytes.len() {
            return Err(rustix::io::Errno::FAULT.into());
        }
        let little_endian = |word: &[u8]| word.iter().rfold(0, |n, &low| n << 8 | u64::from(low));
        Ok(bytes.chunks(width).map(little_endian).collect())
    }

    /// A NUL-terminated path in its memory, without the NUL.
    pub fn read_path(self, address: u64) -> io::Result<Vec<u8>> {
        // Most paths are short, and copying from a second page costs as much as the first.
        for capacity in [256, libc::PATH_MAX as usize] {
            let mut bytes = vec![0; capacity];
            let copied = self.read_memory(address, &mut bytes)?;
            if let Some(len) = bytes[..copied].iter().position(|&byte| byte == 0) {
                bytes.truncate(len);
                return Ok(bytes);
            }
        }
        Err(rustix::io::Errno::NAMETOOLONG.into())
    }
}

/// The entries of a directory whose names are numbers. `procfs` would also open or `stat` each.
pub fn numeric_entries<P: AsRef<Path>>(dir: P) -> io::Result<impl Iterator<Item = u32> + use<P>> {
    let entries = fs::read_dir(dir)?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn proc_mem_is_told_from_files_of_a_like_name() {
        let dir = tempfile::tempdir().unwrap();
        let ordinary = dir.path().join("mem");
        fs::write(&ordinary, "").unwrap();
        for (path, is_mem) in [
            (Path::new("/proc/self/mem"), true),
            (Path::new("/proc/thread-self/mem"), true),
            (Path::new("/proc/meminfo"), false),
            (&ordinary, false),
        ] {
            let file = fs::File::open(path).unwrap();
            let found = Thread(std::process::id()).fd_is_proc_mem(file.as_raw_fd() as u32);
            assert_eq!(found, is_mem, "{path:?}");
        }
    }

    #[test]
    fn a_path_is_read_up_to_the_kernels_limit() {
        let us = Thread(std::process::id());
        for (len, fits) in [
            (0, true),
            (255, true),
            (256, true),
            (4095, true),
            (4096, false),
        ] {
            let path = std::ffi::CString::new(vec![b'a'; len]).unwrap();
            let read = us.read_path(path.as_ptr() as u64).ok();
            assert_eq!(read.as_deref(), fits.then_some(path.as_bytes()));
        }
    }
}
