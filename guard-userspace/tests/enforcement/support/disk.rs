//! A filesystem with a page cache and write-back, for a guest that has no disk.

use std::fs;

use super::{Launch, Scratch, host, skip};

/// ext4 on compressed memory, in which zeros take no room.
pub struct Disk {
    folder: Scratch,
    number: String,
}

impl Disk {
    pub fn new(bytes: u64) -> Self {
        assert!(host::is_guest());
        // Some are built in, and some are missing from kernels that do without them.
        host::shell("for name in lzo_rle crc32c_generic ext4 zram; do modprobe $name; done")
            .finish();
        let Ok(number) = fs::read_to_string("/sys/class/zram-control/hot_add") else {
            skip("this kernel has no zram")
        };
        let disk = Self {
            folder: Scratch::new(),
            number: number.trim().to_owned(),
        };
        let (device, mkfs) = (format!("zram{}", disk.number), host::program("mkfs.ext4"));
        fs::write(format!("/sys/block/{device}/disksize"), bytes.to_string()).unwrap();
        let script = format!(
            "{} -q -m 0 -O ^has_journal /dev/{device} && mount -t ext4 /dev/{device} {}",
            mkfs.display(),
            disk.path("")
        );
        host::shell(&script).finish().succeeds();
        disk.folder.open_to_all();
        disk
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path(name)
    }

    pub fn free_bytes(&self) -> u64 {
        let status = rustix::fs::statvfs(self.folder.dir()).unwrap();
        status.f_bavail * status.f_frsize
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        rustix::mount::unmount(self.folder.dir(), rustix::mount::UnmountFlags::DETACH).ok();
        fs::write("/sys/class/zram-control/hot_remove", &self.number).ok();
    }
}
