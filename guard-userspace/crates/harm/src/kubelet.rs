//! Estimates the free space below which a kubelet evicts pods.

use guard_linux::thread::Thread;
use rustix::fs::{self, Mode, OFlags, StatFs};

/// The kubelet's default `imagefs.available` and `nodefs.available`, in per cent of the size.
const IMAGES: u64 = 15;
const NODE: u64 = 10;

/// The threshold on a filesystem that `process` writes to, or 0 if no kubelet watches it. A pod
/// sees a node's disks under other device numbers, so filesystems are compared by size.
pub fn eviction_threshold(process: Thread, filesystem: &StatFs) -> u64 {
    let size = |status: &StatFs| crate::statfs::bytes(status, status.f_blocks);
    let open = |path: &str| {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let root = process.open_path("root").ok()?;
        // A symlink in the pod could lead the guard to a server that hangs.
        let inside = fs::ResolveFlags::IN_ROOT | fs::ResolveFlags::NO_SYMLINKS;
        fs::openat2(root, path, flags, Mode::empty(), inside).ok()
    };
    let is_pod = open("dev/termination-log").is_some()
        || (process.cgroup("")).is_some_and(|it| it.windows(8).any(|name| name == b"kubepods"));
    let places: &[_] = match is_pod {
        true => &[(".", IMAGES), ("etc/hosts", NODE)],
        // Most nodes keep images and volumes on one disk.
        false => &[("var/lib/kubelet", IMAGES)],
    };
    let is_on_it = |path| {
        let status = open(path).and_then(|file| fs::fstatfs(file).ok());
        status.is_some_and(|it| size(&it) == size(filesystem))
    };
    let percent = places.iter().find(|it| is_on_it(it.0)).map_or(0, |it| it.1);
    size(filesystem) / 100 * percent
}
