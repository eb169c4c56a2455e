//! The pseudo-file that another thread is opening or reading.

use std::{
    ffi::OsStr,
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
};

use guard_common::matcher::identity::{Device, Root, device_bit, leaf_bit};
use guard_linux::{mounts::Mount, thread::Thread};
use guard_policy::{devices::Inventory, pseudo_file::PseudoFile, tables::FileKey};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, StatxAttributes, StatxFlags};

use crate::{handle, pids};

#[derive(Clone, Debug)]
pub struct Target {
    /// Under its real process id, even if that is the thread's own.
    pub file: PseudoFile,
    pub identity: FileKey,
    /// Whether it is in the `/proc` folder of the thread's process.
    pub own: bool,
}

impl Target {
    /// `None` for an ordinary file, and for one whose root and filter bit `may_match`
    /// rules out, which saves finding its mount. `typed` is the path that led to it.
    pub fn of(
        file: &OwnedFd,
        thread: Thread,
        typed: &[u8],
        host: &Inventory,
        may_match: impl Fn(Root, u8) -> bool,
    ) -> io::Result<Option<Self>> {
        let status = fs::fstat(file)?;
        if !handle::may_be_pseudo_file(&status) {
            return Ok(None);
        }
        if FileType::from_raw_mode(status.st_mode).is_char_device() {
            let device = handle::device(status.st_rdev);
            return Ok(may_match(Root::Device, device_bit(device)).then(|| Self {
                file: PseudoFile::device(device, host),
                identity: FileKey::Device(device),
                own: false,
            }));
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
        let typed = Path::new(OsStr::from_bytes(typed));
        let (names, mount) = handle::names_inside(file, root, &thread.folder(), typed)?;
        let own = root == Root::Proc
            && names.first().is_some_and(|folder| {
                pids::owns(
                    thread,
                    folder,
                    mount
                        .and_then(|mount| proc_root(&mount, status.st_dev))
                        .as_ref(),
                )
            });
        Ok(Some(Self {
            file: PseudoFile::within(root, names.clone(), false),
            identity: FileKey::File(root, names),
            own,
        }))
    }

    /// Whether it is in the thread's own `/proc` folder, or is its terminal.
    pub fn belongs_to(&self, thread: Thread) -> bool {
        match self.identity {
            FileKey::Device(device) => is_terminal_of(thread, device),
            FileKey::File(..) => self.own,
        }
    }

    /// Its filesystem and its names within that, unless it is a device.
    pub fn place(&self) -> Option<(Root, &[Vec<u8>])> {
        match &self.identity {
            FileKey::File(root, names) => Some((*root, names)),
            FileKey::Device(_) => None,
        }
    }
}

/// Its controlling terminal, or a device on its stdio.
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

/// Before Linux 5.8, the kernel does not say.
fn may_be_bound_under_another_name(file: &OwnedFd) -> bool {
    let (status, bound) = (
        fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::empty()),
        StatxAttributes::MOUNT_ROOT,
    );
    !status.is_ok_and(|it| {
        it.stx_attributes_mask.contains(bound) && !it.stx_attributes.contains(bound)
    })
}

/// The root of the proc filesystem with this device number, if that is what is mounted.
fn proc_root(mount: &Mount, device: u64) -> Option<OwnedFd> {
    let folder = fs::open(&mount.way_in, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
    (pids::is_proc_root(&folder) && fs::fstat(&folder).ok()?.st_dev == device).then_some(folder)
}
