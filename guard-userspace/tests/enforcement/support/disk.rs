//! A filesystem with a page cache and write-back, for a guest that has no disk.

use std::fs;

use super::{Launch, Scratch, host, skip};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filesystem {
    Ext4,
    Xfs,
    Btrfs,
    Tmpfs,
}

impl Filesystem {
    pub const ALL: [Self; 4] = [Self::Ext4, Self::Xfs, Self::Btrfs, Self::Tmpfs];
}

/// A filesystem on zram, where zeros take no memory.
pub struct Disk {
    dir: Scratch,
    number: String,
}

impl Disk {
    pub fn new(filesystem: Filesystem, bytes: u64) -> Self {
        Self::with_reserve(filesystem, bytes, 0)
    }

    /// On ext4, so many per cent are for root alone.
    pub fn with_reserve(filesystem: Filesystem, bytes: u64, per_cent: u8) -> Self {
        assert!(host::is_guest());
        let kind = format!("{filesystem:?}").to_lowercase();
        // Some are built in, and some are missing from kernels that do without them.
        let modules = format!("lzo_rle crc32c_generic zram {kind}");
        host::shell(&format!("for name in {modules}; do modprobe $name; done")).finish();
        let Ok(number) = fs::read_to_string("/sys/class/zram-control/hot_add") else {
            skip("this kernel has no zram")
        };
        let disk = Self {
            dir: Scratch::new(),
            number: number.trim().to_owned(),
        };
        let device = format!("zram{}", disk.number);
        fs::write(format!("/sys/block/{device}/disksize"), bytes.to_string()).unwrap();
        let make = |flags: &str| {
            let mkfs = host::program(&format!("mkfs.{kind}"));
            format!("{} -q {flags} /dev/{device} && mount", mkfs.display())
        };
        let mount = match filesystem {
            Filesystem::Ext4 => make(&format!("-m {per_cent} -O ^has_journal")),
            Filesystem::Xfs | Filesystem::Btrfs => make(""),
            Filesystem::Tmpfs => format!("mount -o size={bytes}"),
        };
        let script = format!("{mount} -t {kind} /dev/{device} {}", disk.path(""));
        host::shell(&script).finish().succeeds();
        disk.dir.open_to_all();
        disk
    }

    pub fn path(&self, name: &str) -> String {
        self.dir.path(name)
    }

    /// The space that is free to an ordinary user, after a sync.
    pub fn free_bytes(&self) -> u64 {
        rustix::fs::syncfs(fs::File::open(self.dir.dir()).unwrap()).unwrap();
        let status = rustix::fs::statvfs(self.dir.dir()).unwrap();
        status.f_bavail * status.f_frsize
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        rustix::mount::unmount(self.dir.dir(), rustix::mount::UnmountFlags::DETACH).ok();
        fs::write("/sys/class/zram-control/hot_remove", &self.number).ok();
    }
}
