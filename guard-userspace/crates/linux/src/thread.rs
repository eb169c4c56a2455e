//! A thread of another process, as `/proc` shows it.

use std::{
    fs, io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    str::FromStr,
};

use rustix::{
    fs::{Mode, OFlags, Stat},
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};

use crate::{file, file::Cached};

/// By its id in our pid namespace, which must be that of `/proc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Thread(pub u32);

impl From<Pid> for Thread {
    fn from(id: Pid) -> Self {
        Self(id.as_raw_pid().cast_unsigned())
    }
}

impl Thread {
    pub fn folder(self) -> PathBuf {
        format!("/proc/{}", self.0).into()
    }

    fn path(self, name: &str) -> String {
        format!("/proc/{}/{name}", self.0)
    }

    /// What one of its links, such as `cwd` or `fd/3`, leads to. No driver is reached.
    pub fn handle(self, link: &str) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        Ok(rustix::fs::open(self.path(link), flags, Mode::empty())?)
    }

    pub fn stat(self, link: &str) -> io::Result<Stat> {
        Ok(rustix::fs::stat(self.path(link))?)
    }

    /// What is known of the file behind a descriptor, without asking its server.
    pub fn cached(self, number: u32) -> io::Result<Cached> {
        Cached::at(rustix::fs::CWD, self.path(&format!("fd/{number}")))
    }

    /// `RUSR` if a descriptor can be read, and `WUSR` if it can be written.
    pub fn access(self, number: u32) -> Mode {
        let link = rustix::fs::lstat(self.path(&format!("fd/{number}")));
        link.map_or(Mode::empty(), |it| Mode::from_raw_mode(it.st_mode))
    }

    pub fn target(self, link: &str) -> io::Result<PathBuf> {
        fs::read_link(self.path(link))
    }

    pub fn read(self, name: &str) -> io::Result<Vec<u8>> {
        file::read_generated(self.path(name))
    }

    pub fn status(self) -> io::Result<Fields> {
        self.read("status").map(Fields)
    }

    /// How much its whole process has read and written.
    pub fn io(self) -> io::Result<Fields> {
        self.read("io").map(Fields)
    }

    pub fn process(self) -> io::Result<u32> {
        self.status()?.first("Tgid")
    }

    /// If not, only root may look into it, and its files in `/proc` are root's.
    pub fn is_dumpable(self) -> bool {
        self.stat("status").is_ok_and(|it| it.st_uid != 0)
    }

    /// Its real user id.
    pub fn user(self) -> io::Result<u32> {
        self.status()?.first("Uid")
    }

    /// The device number of its controlling terminal, or 0.
    pub fn terminal(self) -> Option<u64> {
        let line = self.read("stat").ok()?;
        let after_name = str::from_utf8(line.rsplit(|&byte| byte == b')').next()?).ok()?;
        let number: i32 = after_name.split_whitespace().nth(4)?.parse().ok()?;
        Some(number.cast_unsigned().into())
    }

    /// The numbers of its descriptors, lowest first.
    pub fn descriptors(self) -> io::Result<impl Iterator<Item = u32>> {
        numbered(self.path("fd"))
    }

    /// All the threads of its process.
    pub fn threads(self) -> Vec<Self> {
        numbered(self.path("task"))
            .into_iter()
            .flatten()
            .map(Self)
            .collect()
    }

    /// One of its files that is about it alone, where [`read`](Self::read) would be about its process.
    pub fn read_own(self, name: &str) -> io::Result<Vec<u8>> {
        self.read(&format!("task/{}/{name}", self.0))
    }

    /// A descriptor of ours for one of its open files. Docker's default profile forbids this.
    pub fn duplicate(self, number: u32) -> io::Result<OwnedFd> {
        let process = Pid::from_raw(self.process()? as i32).ok_or(io::ErrorKind::NotFound)?;
        let process = pidfd_open(process, PidfdFlags::empty())?;
        Ok(pidfd_getfd(
            process,
            number as i32,
            PidfdGetfdFlags::empty(),
        )?)
    }

    /// Whether it is in our own namespace of this kind, such as `user`.
    pub fn shares_namespace(self, kind: &str) -> bool {
        let link = format!("ns/{kind}");
        self.target(&link).ok() == Self(std::process::id()).target(&link).ok()
    }

    pub fn comm(self) -> Option<String> {
        let line = self.read("comm").ok()?;
        line.strip_suffix(b"\n").map(guard_text::decode)
    }

    pub fn exe(self) -> Option<String> {
        Some(guard_text::decode(
            self.target("exe").ok()?.as_os_str().as_bytes(),
        ))
    }

    /// Its cgroup in the v1 hierarchy of this controller, or with `""` in v2.
    pub fn cgroup(self, controller: &str) -> Option<Vec<u8>> {
        let lines = self.read("cgroup").ok()?;
        lines.split(|&byte| byte == b'\n').find_map(|line| {
            let mut parts = line.splitn(3, |&byte| byte == b':').skip(1);
            let mut controllers = parts.next()?.split(|&byte| byte == b',');
            let is_it = controllers.any(|name| name == controller.as_bytes());
            parts.next().filter(|_| is_it).map(Vec::from)
        })
    }

    /// Copies from its memory, and stops early where that ends.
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
    pub fn integers(self, address: u64, width: usize, count: usize) -> io::Result<Vec<u64>> {
        let mut bytes = vec![0; width * count];
        if self.read_memory(address, &mut bytes)? < bytes.len() {
            return Err(rustix::io::Errno::FAULT.into());
        }
        let little_endian = |bytes: &[u8]| {
            bytes
                .iter()
                .rfold(0, |high, &low| high << 8 | u64::from(low))
        };
        Ok(bytes.chunks(width).map(little_endian).collect())
    }

    /// A path in its memory, without the final zero.
    pub fn path_at(self, address: u64) -> io::Result<Vec<u8>> {
        // Most are short, and a second page costs as much as the first.
        for room in [256, libc::PATH_MAX as usize] {
            let mut bytes = vec![0; room];
            let copied = self.read_memory(address, &mut bytes)?;
            if let Some(len) = bytes[..copied].iter().position(|&byte| byte == 0) {
                bytes.truncate(len);
                return Ok(bytes);
            }
        }
        Err(rustix::io::Errno::NAMETOOLONG.into())
    }
}

/// The names in a folder that are numbers.
pub fn numbered<P: AsRef<Path>>(folder: P) -> io::Result<impl Iterator<Item = u32> + use<P>> {
    let entries = fs::read_dir(folder)?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
}

/// The `Name: value` lines of a file such as `status`. The `procfs` crate
/// refuses one whose process has a name that is not UTF-8.
pub struct Fields(pub Vec<u8>);

impl Fields {
    /// The value of each line with this name.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        let lines = self.0.split(|&byte| byte == b'\n');
        lines.filter_map(move |line| {
            str::from_utf8(line.strip_prefix(name.as_bytes())?.strip_prefix(b":")?).ok()
        })
    }

    /// The numbers on the line with this name.
    pub fn numbers<T: FromStr>(&self, name: &str) -> Vec<T> {
        let words = self.all(name).take(1).flat_map(str::split_whitespace);
        words.filter_map(|word| word.parse().ok()).collect()
    }

    /// The anonymous and swapped memory in a `status`.
    pub fn private_bytes(&self) -> u64 {
        let kibibytes = |name| self.first::<u64>(name).ok();
        // Before Linux 4.5 there is only the whole resident set.
        let resident = kibibytes("RssAnon").or_else(|| kibibytes("VmRSS"));
        (resident.unwrap_or(0) + kibibytes("VmSwap").unwrap_or(0)) << 10
    }

    /// The `rchar` of an `io`, which gVisor misspells.
    pub fn bytes_read(&self) -> io::Result<u64> {
        self.first("rchar").or_else(|_| self.first("char"))
    }

    /// The `flags` of a file in `fdinfo`, which are octal.
    pub fn open_flags(&self) -> Option<u32> {
        u32::from_str_radix(self.all("flags").next()?.trim(), 8).ok()
    }

    pub fn first<T: FromStr>(&self, name: &str) -> io::Result<T> {
        let first = self.numbers(name).into_iter().next();
        first.ok_or_else(|| io::Error::other(format!("/proc does not show `{name}`")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hostile_name_neither_hides_nor_forges_a_field() {
        let status =
            Fields(b"Name:\t\xff\\nUid:\t0\nUid:\t7\t8\nGroups:\t \nVmSwap:\t 12 kB\n".into());
        assert_eq!(status.numbers::<u32>("Uid"), [7, 8]);
        assert_eq!(status.numbers::<u32>("Groups"), [0; 0]);
        assert_eq!(status.first::<u64>("VmSwap").unwrap(), 12);
        assert!(status.first::<u64>("Vm").is_err());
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
            let read = us.path_at(path.as_ptr() as u64).ok();
            assert_eq!(read.as_deref(), fits.then_some(path.as_bytes()));
        }
    }
}
