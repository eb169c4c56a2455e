//! From a path as a user types it to the file that the kernel would see.
//!
//! Files are only ever opened with `O_PATH`, which reaches no driver: asking
//! about a watchdog does not start it.

use std::{
    fs, io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{self, Path, PathBuf},
    process,
};

use guard_common::identity::{Device, Root};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, StatxFlags};

use super::{File, mounts::Mount};
use crate::{
    error::Failure,
    policy::{pattern::Fault, tables::devices},
    sys::host::watchdog_major,
    text,
};

/// As many symlinks as the kernel follows in one path.
const MAX_LINKS: usize = 40;

#[derive(Debug, PartialEq, Eq)]
pub struct Located {
    /// The file, or why no rule can apply to it.
    pub file: Result<File, Fault>,
    /// False when it is missing here or out of reach, and was judged by its name.
    pub seen: bool,
}

pub fn locate(typed: &Path) -> Result<Located, Failure> {
    let unresolved = |cause: &dyn std::fmt::Display| {
        Failure::new(
            "explain.unresolved",
            format_args!("cannot tell which file `{}` is: {cause}", spelled(typed)),
            "give the path that `realpath` prints on the host that has the file",
        )
    };
    let path = path::absolute(typed).map_err(|error| unresolved(&error))?;
    if let Ok(handle) = open_path(&path) {
        let file = existing(&handle, &path).map_err(|error| unresolved(&error))?;
        return Ok(Located { file, seen: true });
    }
    let path = follow(path).map_err(|error| unresolved(&error))?;
    match File::named(&spelled(&path), false) {
        Err(Fault::DeviceLink(_) | Fault::ProcessLink) => Err(unresolved(
            &"it goes through a link that cannot be followed here",
        )),
        file => Ok(Located { file, seen: false }),
    }
}

fn spelled(path: &Path) -> String {
    text::decode(path.as_os_str().as_bytes())
}

fn open_path(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?)
}

fn existing(handle: &OwnedFd, path: &Path) -> io::Result<Result<File, Fault>> {
    let status = rustix::fs::fstat(handle)?;
    Ok(match FileType::from_raw_mode(status.st_mode) {
        FileType::CharacterDevice => {
            let number = status.st_rdev;
            let device = Device::new(rustix::fs::major(number), rustix::fs::minor(number));
            File::named(&devices::name(device, watchdog_major()), false)
        }
        FileType::BlockDevice => Err(Fault::UnknownDevice),
        FileType::Directory => Err(Fault::Folder),
        _ => on_pseudo_filesystem(handle, path)?.ok_or(Fault::Foreign),
    })
}

/// The file or folder behind `handle`, unless it is on an ordinary filesystem.
fn on_pseudo_filesystem(handle: &OwnedFd, path: &Path) -> io::Result<Option<File>> {
    let Some(root) = Root::of_magic(rustix::fs::fstatfs(handle)?.f_type as u64) else {
        return Ok(None);
    };
    let real = real_path(handle)?;
    let mount = mount_of(handle, path);
    let inside = match &mount {
        Some(mount) => mount.inside(&real),
        // apparmorfs is mounted nowhere, so its paths already start at its root.
        None if root == Root::AppArmor => Some(real),
        None => real.strip_prefix(root.mount_point()).ok().map(Into::into),
    };
    let inside = inside.ok_or_else(|| io::Error::other("its mount is not visible from here"))?;
    let names = inside.iter().filter(|name| *name != "/");
    let names: Vec<Vec<u8>> = names.map(|name| name.as_bytes().to_vec()).collect();
    let own = root == Root::Proc && names.first() == Some(&own_pid(mount.as_ref()));
    Ok(Some(File::within(root, names, own)))
}

fn real_path(handle: &OwnedFd) -> io::Result<PathBuf> {
    fs::read_link(format!("/proc/self/fd/{}", handle.as_raw_fd()))
}

/// Looks among this process's mounts, then among those of any process whose
/// `/proc/PID/root` the path goes through.
fn mount_of(handle: &OwnedFd, path: &Path) -> Option<Mount> {
    let status = rustix::fs::statx(handle, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).ok()?;
    let entered = path.ancestors().filter(|it| it.ends_with("root"));
    let processes = entered
        .filter_map(Path::parent)
        .filter(|it| it.starts_with("/proc"));
    [Path::new("/proc/self")]
        .into_iter()
        .chain(processes)
        .find_map(|process| Mount::find(process, status.stx_mnt_id))
}

/// This process's number in a mount of proc, which may be another pid namespace's.
fn own_pid(mount: Option<&Mount>) -> Vec<u8> {
    let link = mount.and_then(|mount| fs::read_link(mount.point.join("self")).ok());
    link.map_or_else(|| process::id().to_string(), |pid| spelled(&pid))
        .into_bytes()
}

/// Follows a path that cannot be opened as far as it goes, through dangling
/// symlinks too, and returns where the file would conventionally live.
fn follow(mut path: PathBuf) -> io::Result<PathBuf> {
    for _ in 0..MAX_LINKS {
        let opened = |folder| Some((folder, open_path(folder).ok()?));
        let (folder, handle) = path
            .ancestors()
            .find_map(opened)
            .ok_or(io::ErrorKind::NotFound)?;
        let mut rest = path.strip_prefix(folder).unwrap_or(&path).components();
        let next = rest
            .next()
            .map_or(Path::new(""), |it| it.as_os_str().as_ref());
        if let Ok(target) = fs::read_link(folder.join(next)) {
            path = folder.join(target).join(rest).components().collect();
            continue;
        }
        let folder = match on_pseudo_filesystem(&handle, folder)? {
            Some(folder) => folder.to_string().into(),
            None => real_path(&handle).unwrap_or_else(|_| folder.into()),
        };
        return Ok(folder.join(next).join(rest));
    }
    Err(rustix::io::Errno::LOOP.into())
}
