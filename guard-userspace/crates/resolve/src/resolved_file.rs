//! The pseudo-file that another thread is opening or reading.

use std::{
    ffi::OsStr,
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
};

use guard_common::matcher::identity::{Device, PathRoot, device_bit, leaf_bit};
use guard_linux::{mounts::MountEntry, thread::Thread};
use guard_policy::{devices::Inventory, pseudo_file::PseudoFile, tables::FileKey};
use rustix::fs::{self, AtFlags, FileType, StatxAttributes, StatxFlags};

use crate::{handle, pids};

#[derive(Clone, Debug)]
pub struct ResolvedFile {
    /// A path in `/proc` has the real pid, even in the thread's own directory.
    pub file: PseudoFile,
    pub identity: FileKey,
    /// Whether it is in the `/proc` directory of the thread's process.
    pub own: bool,
}

impl ResolvedFile {
    /// `None` for an ordinary file, and for one that the prefilter `may_match` rules out, which
    /// saves finding its mount. `given` is the path that led to the file.
    pub fn of(
        file: &OwnedFd,
        thread: Thread,
        given: &[u8],
        host: &Inventory,
        may_match: impl Fn(PathRoot, u8) -> bool,
    ) -> io::Result<Option<Self>> {
        let status = fs::fstat(file)?;
        if !handle::may_be_pseudo_file(&status) {
            return Ok(None);
        }
        if FileType::from_raw_mode(status.st_mode).is_char_device() {
            let device = handle::device(status.st_rdev);
            return Ok(
                may_match(PathRoot::Device, device_bit(device)).then(|| Self {
                    file: PseudoFile::device(device, host),
                    identity: FileKey::Device(device),
                    own: false,
                }),
            );
        }
        let Some(root) = handle::filesystem(file)? else {
            return Ok(None);
        };
        if let Some(leaf @ [first, ..]) = handle::real_path(file)?.file_name().map(OsStr::as_bytes)
            && !may_match(root, leaf_bit(*first, leaf.len() as u32))
            && !may_be_bound_under_another_name(file)
        {
            return Ok(None);
        }
        let given = Path::new(OsStr::from_bytes(given));
        let (names, mount) = handle::names_inside(file, root, &thread.proc_dir(), given)?;
        let own = root == PathRoot::Proc
            && names.first().is_some_and(|dir| {
                let proc = mount.and_then(|mount| proc_root(&mount, status.st_dev));
                pids::owns(thread, dir, proc.as_ref())
            });
        Ok(Some(Self {
            file: PseudoFile::within(root, names.clone(), false),
            identity: FileKey::File(root, names),
            own,
        }))
    }

    /// Whether it is in the thread's own `/proc` directory, or is its terminal.
    pub fn belongs_to(&self, thread: Thread) -> bool {
        match self.identity {
            FileKey::Device(device) => is_terminal_of(thread, device),
            FileKey::File(..) => self.own,
        }
    }

    /// Its filesystem and its path components there, unless it is a device.
    pub fn path_in_filesystem(&self) -> Option<(PathRoot, &[Vec<u8>])> {
        match &self.identity {
            FileKey::File(root, names) => Some((*root, names)),
            FileKey::Device(_) => None,
        }
    }
}

/// Whether the device is the thread's controlling terminal, or is on its stdio.
fn is_terminal_of(thread: Thread, device: Device) -> bool {
    let is_on = |link: &&str| {
        thread.stat(link).is_ok_and(|status| {
            FileType::from_raw_mode(status.st_mode).is_char_device()
                && handle::device(status.st_rdev) == device
        })
    };
    ["fd/0", "fd/1", "fd/2"].iter().any(is_on)
        || thread.terminal().map(handle::device) == Some(device)
}

/// A bind mount of one file can give it any name, so the prefilter cannot judge it. Before
/// Linux 5.8, `statx` does not say whether a file is the root of a mount.
fn may_be_bound_under_another_name(file: &OwnedFd) -> bool {
    let status = fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::empty());
    let bound = StatxAttributes::MOUNT_ROOT;
    !status.is_ok_and(|it| {
        it.stx_attributes_mask.contains(bound) && !it.stx_attributes.contains(bound)
    })
}

/// The root of the proc filesystem with this device number, if that is what is mounted.
fn proc_root(mount: &MountEntry, device: u64) -> Option<OwnedFd> {
    let dir = handle::open(&mount.access_path).ok()?;
    (pids::is_proc_root(&dir) && fs::fstat(&dir).ok()?.st_dev == device).then_some(dir)
}
