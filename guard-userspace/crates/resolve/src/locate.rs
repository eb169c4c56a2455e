//! From a path as a user types it to the file that the kernel would see.
//!
//! Files are only ever opened with `O_PATH`, which reaches no driver: asking
//! about a watchdog does not start it.

use std::{
    fs, io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{self, Path, PathBuf},
    process,
};

use guard_common::matcher::identity::Root;
use guard_error::Failure;
use guard_linux::{mounts::Mount, thread::Thread};
use guard_policy::{
    devices::{CONTROLLING_TERMINAL, Inventory},
    pattern::Fault,
    pseudo_file::PseudoFile,
};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};

use crate::{Lookup, MAX_LINKS, Target, handle};

#[derive(Debug, PartialEq, Eq)]
pub struct Located {
    /// The file, or why no rule can apply to it.
    pub file: Result<PseudoFile, Fault>,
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
        let file = existing(&handle, || on_pseudo_filesystem(&handle, &path))
            .map_err(|error| unresolved(&error))?;
        return Ok(Located { file, seen: true });
    }
    let path = follow(path).map_err(|error| unresolved(&error))?;
    match PseudoFile::named(&spelled(&path), false) {
        Err(Fault::DeviceLink(_) | Fault::DeviceAlias | Fault::ProcessLink) => Err(unresolved(
            &"it goes through a link that cannot be followed here",
        )),
        file => Ok(Located { file, seen: false }),
    }
}

/// The file that another process would find there. Where that process is out of reach, it is the one that we find.
pub fn locate_for(reader: Thread, typed: &Path) -> Result<Located, Failure> {
    let as_theirs = || -> io::Result<_> {
        let lookup = Lookup {
            thread: reader,
            folder: libc::AT_FDCWD,
            path: path::absolute(typed)?.into_os_string().into_encoded_bytes(),
            follows_last_link: true,
            restrictions: ResolveFlags::empty(),
        };
        let handle = lookup.route()?.file;
        existing(&handle, || {
            let target = Target::of(
                &handle,
                reader,
                &lookup.path,
                &Inventory::default(),
                |_, _| true,
            )?;
            Ok(target.map(|Target { mut file, own, .. }| {
                file.own = own;
                file
            }))
        })
    };
    match (as_theirs(), typed.strip_prefix(reader.folder())) {
        (Ok(file), _) => Ok(Located { file, seen: true }),
        (Err(_), Ok(own)) => locate(&Path::new("/proc/self").join(own)),
        (Err(_), Err(_)) => locate(typed),
    }
}

fn spelled(path: &Path) -> String {
    guard_text::decode(path.as_os_str().as_bytes())
}

fn open_path(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?)
}

fn existing(
    handle: &OwnedFd,
    pseudo_file: impl FnOnce() -> io::Result<Option<PseudoFile>>,
) -> io::Result<Result<PseudoFile, Fault>> {
    let status = rustix::fs::fstat(handle)?;
    Ok(match FileType::from_raw_mode(status.st_mode) {
        FileType::CharacterDevice => match handle::device(status.st_rdev) {
            CONTROLLING_TERMINAL => Err(Fault::Terminal),
            device => Ok(PseudoFile::device(device, &crate::devices::inventory())),
        },
        FileType::BlockDevice => Err(Fault::Disk),
        FileType::Directory => Err(Fault::Folder),
        _ => pseudo_file()?.ok_or(Fault::Foreign),
    })
}

/// The file or folder behind `handle`, unless it is on an ordinary filesystem.
fn on_pseudo_filesystem(handle: &OwnedFd, path: &Path) -> io::Result<Option<PseudoFile>> {
    let Some(root) = handle::filesystem(handle)? else {
        return Ok(None);
    };
    let (names, mount) = handle::names_inside(handle, root, Path::new("/proc/self"), path)?;
    let own = root == Root::Proc && names.first() == Some(&own_pid(mount.as_ref()));
    Ok(Some(PseudoFile::within(root, names, own)))
}

/// This process's number in a mount of proc, which may be another pid namespace's.
fn own_pid(mount: Option<&Mount>) -> Vec<u8> {
    let link = mount.and_then(|mount| fs::read_link(mount.way_in.join("self")).ok());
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
            None => handle::real_path(&handle).unwrap_or_else(|_| folder.into()),
        };
        return Ok(folder.join(next).join(rest));
    }
    Err(rustix::io::Errno::LOOP.into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn found(path: impl AsRef<Path>) -> Result<String, Fault> {
        let located = locate(path.as_ref()).unwrap();
        located.file.map(|file| file.to_string())
    }

    #[test]
    fn a_file_is_found_however_it_is_reached() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        for (name, target) in [
            ("zero", "/dev/zero"),
            ("proc", "/proc"),
            ("dangling", "/proc/4194304"),
            ("chain", "dangling/task/1"),
            ("loop", "loop"),
        ] {
            symlink(target, at(name)).unwrap();
        }
        fs::write(at("pagemap"), "").unwrap();
        for (typed, real) in [
            ("zero", "/dev/zero"),
            ("proc/self/root/proc/version", "/proc/version"),
            ("proc/mounts", "/proc/self/mounts"),
            ("proc/self/missing", "/proc/self/missing"),
            ("chain/mem", "/proc/4194304/task/1/mem"),
        ] {
            assert_eq!(found(at(typed)).as_deref(), Ok(real));
        }
        assert_eq!(found(at("pagemap")), Err(Fault::Foreign));
        assert_eq!(found(at("proc")), Err(Fault::Folder));
        for path in [at("loop"), "/sys/class/net/absent0/mtu".into()] {
            assert_eq!(locate(&path).unwrap_err().code, "explain.unresolved");
        }
    }
}
