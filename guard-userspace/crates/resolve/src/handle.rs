//! Finds the filesystem and the path of the file behind a handle: an `O_PATH` descriptor.

use std::{
    fs, io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use guard_common::matcher::identity::{Device, PathRoot};
use guard_linux::{file::CachedStat, mounts::MountEntry};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, StatxFlags};

/// An open with these flags reaches no driver.
pub const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub fn open(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, HANDLE, Mode::empty())?)
}

/// False for nearly every ordinary file: a pseudo-filesystem has no disk and no blocks.
pub fn may_be_pseudo_file(status: impl Into<CachedStat>) -> bool {
    let status = status.into();
    match status.kind {
        FileType::CharacterDevice => true,
        FileType::RegularFile => rustix::fs::major(status.device) == 0 && status.blocks == 0,
        _ => false,
    }
}

pub fn device(number: u64) -> Device {
    Device::new(rustix::fs::major(number), rustix::fs::minor(number))
}

/// The pseudo-filesystem that it is on, if any.
pub fn filesystem(handle: &OwnedFd) -> io::Result<Option<PathRoot>> {
    Ok(PathRoot::of_magic(
        rustix::fs::fstatfs(handle)?.f_type as u64,
    ))
}

pub fn real_path(handle: &OwnedFd) -> io::Result<PathBuf> {
    fs::read_link(format!("/proc/self/fd/{}", handle.as_raw_fd()))
}

/// The file's path components from the root of its filesystem, and the mount that it is on.
///
/// The mount is looked up in the `mountinfo` of `reader`, a `/proc/PID` directory, then in ours,
/// then in that of any process whose `/proc/PID/root` the `given` path goes through.
pub fn names_inside(
    handle: &OwnedFd,
    root: PathRoot,
    reader: &Path,
    given: &Path,
) -> io::Result<(Vec<Vec<u8>>, Option<MountEntry>)> {
    let real = real_path(handle)?;
    let id = rustix::fs::statx(handle, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).ok();
    let id = id.filter(|it| it.stx_mask & StatxFlags::MNT_ID.bits() != 0);
    let device = rustix::fs::fstat(handle)?.st_dev;
    let entered = given
        .ancestors()
        .filter(|it| it.ends_with("root"))
        .filter_map(Path::parent);
    let mut processes = [reader, Path::new("/proc/self")]
        .into_iter()
        .chain(entered.filter(|it| it.starts_with("/proc")));
    let mount = processes.find_map(|process| match id {
        Some(status) => MountEntry::by_id(process, status.stx_mnt_id),
        // Before Linux 5.8, `statx` gives no mount id.
        None => MountEntry::containing(process, device, &real),
    });
    let inside = match &mount {
        Some(mount) => mount.path_in_filesystem(&real),
        // apparmorfs is mounted nowhere, so its paths already start at its root.
        None if root == PathRoot::AppArmor => Some(real),
        None => real.strip_prefix(root.mount_point()).ok().map(Into::into),
    };
    let inside = inside.ok_or_else(|| io::Error::other("its mount is not visible from here"))?;
    let names = inside.iter().filter(|name| *name != "/");
    Ok((names.map(|name| name.as_bytes().to_vec()).collect(), mount))
}
