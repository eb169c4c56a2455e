//! Resolves a path that a user gave `explain` to the pseudo-file that an engine would see.
//!
//! Files are only ever opened with `O_PATH`, which reaches no driver: asking
//! about a watchdog does not start it.

use std::{
    fs, io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{self, Path, PathBuf},
    process,
};

use guard_common::matcher::identity::PathRoot;
use guard_error::Failure;
use guard_linux::{mounts::MountEntry, thread::Thread};
use guard_policy::{
    devices::{CONTROLLING_TERMINAL, Inventory},
    pattern::Unmatchable,
    pseudo_file::PseudoFile,
};
use rustix::fs::{FileType, ResolveFlags};

use crate::{
    handle,
    resolved_file::ResolvedFile,
    walk::{MAX_LINKS, PathLookup},
};

#[derive(Debug, PartialEq, Eq)]
pub struct Located {
    /// The file, or why no rule can apply to it.
    pub file: Result<PseudoFile, Unmatchable>,
    /// False if the file is missing or inaccessible here, and so was judged by its path alone.
    pub is_reachable: bool,
}

pub fn locate(given: &Path) -> Result<Located, Failure> {
    let unresolved = |cause: &dyn std::fmt::Display| {
        Failure::new(
            "explain.unresolved",
            format_args!("cannot tell which file `{}` is: {cause}", as_text(given)),
            "give the path that `realpath` prints on the host that has the file",
        )
    };
    let path = path::absolute(given).map_err(|error| unresolved(&error))?;
    if let Ok(handle) = handle::open(&path) {
        let file = classify(&handle, || on_pseudo_filesystem(&handle, &path))
            .map_err(|error| unresolved(&error))?;
        return Ok(Located {
            file,
            is_reachable: true,
        });
    }
    let path = follow(path).map_err(|error| unresolved(&error))?;
    match PseudoFile::named(&as_text(&path), false) {
        Err(Unmatchable::DeviceLink(_) | Unmatchable::DeviceAlias | Unmatchable::ProcessLink) => {
            Err(unresolved(
                &"it goes through a link that cannot be followed here",
            ))
        }
        file => Ok(Located {
            file,
            is_reachable: false,
        }),
    }
}

/// The file that another thread would find at this path. If that thread cannot be inspected,
/// the path is resolved for this process.
pub fn locate_for(reader: Thread, given: &Path) -> Result<Located, Failure> {
    let for_reader = || -> io::Result<_> {
        let lookup = PathLookup {
            thread: reader,
            dirfd: libc::AT_FDCWD,
            path: path::absolute(given)?.into_os_string().into_encoded_bytes(),
            follows_last_link: true,
            resolve_flags: ResolveFlags::empty(),
        };
        let handle = lookup.walk()?.file;
        classify(&handle, || {
            let no_devices = Inventory::default();
            let resolved =
                ResolvedFile::of(&handle, reader, &lookup.path, &no_devices, |_, _| true)?;
            Ok(resolved.map(|ResolvedFile { mut file, own, .. }| {
                file.own = own;
                file
            }))
        })
    };
    match (for_reader(), given.strip_prefix(reader.proc_dir())) {
        (Ok(file), _) => Ok(Located {
            file,
            is_reachable: true,
        }),
        (Err(_), Ok(own)) => locate(&Path::new("/proc/self").join(own)),
        (Err(_), Err(_)) => locate(given),
    }
}

fn as_text(path: &Path) -> String {
    guard_text::decode(path.as_os_str().as_bytes())
}

/// Classifies a file that exists. `pseudo_file` is called unless it is a device or a directory.
fn classify(
    handle: &OwnedFd,
    pseudo_file: impl FnOnce() -> io::Result<Option<PseudoFile>>,
) -> io::Result<Result<PseudoFile, Unmatchable>> {
    let status = rustix::fs::fstat(handle)?;
    Ok(match FileType::from_raw_mode(status.st_mode) {
        FileType::CharacterDevice => match handle::device(status.st_rdev) {
            CONTROLLING_TERMINAL => Err(Unmatchable::Terminal),
            device => Ok(PseudoFile::device(device, &crate::devices::inventory())),
        },
        FileType::BlockDevice => Err(Unmatchable::Disk),
        FileType::Directory => Err(Unmatchable::Directory),
        _ => pseudo_file()?.ok_or(Unmatchable::OtherFilesystem),
    })
}

/// The file or directory behind `handle`, unless it is on an ordinary filesystem.
fn on_pseudo_filesystem(handle: &OwnedFd, path: &Path) -> io::Result<Option<PseudoFile>> {
    let Some(root) = handle::filesystem(handle)? else {
        return Ok(None);
    };
    let (names, mount) = handle::names_inside(handle, root, Path::new("/proc/self"), path)?;
    let own = root == PathRoot::Proc && names.first() == Some(&own_pid(mount.as_ref()));
    Ok(Some(PseudoFile::within(root, names, own)))
}

/// This process's id in a mount of procfs, which may belong to another pid namespace.
fn own_pid(mount: Option<&MountEntry>) -> Vec<u8> {
    let link = mount.and_then(|mount| fs::read_link(mount.access_path.join("self")).ok());
    link.map_or_else(|| process::id().to_string(), |pid| as_text(&pid))
        .into_bytes()
}

/// Follows a path that cannot be opened as far as it goes, through dangling
/// symlinks too, and returns where the file would conventionally live.
fn follow(mut path: PathBuf) -> io::Result<PathBuf> {
    for _ in 0..MAX_LINKS {
        let opened = |dir| Some((dir, handle::open(dir).ok()?));
        let (dir, handle) = path
            .ancestors()
            .find_map(opened)
            .ok_or(io::ErrorKind::NotFound)?;
        let mut rest = path.strip_prefix(dir).unwrap_or(&path).components();
        let next = rest
            .next()
            .map_or(Path::new(""), |it| it.as_os_str().as_ref());
        if let Ok(target) = fs::read_link(dir.join(next)) {
            path = dir.join(target).join(rest).components().collect();
            continue;
        }
        let dir = match on_pseudo_filesystem(&handle, dir)? {
            Some(dir) => dir.to_string().into(),
            None => handle::real_path(&handle).unwrap_or_else(|_| dir.into()),
        };
        return Ok(dir.join(next).join(rest));
    }
    Err(rustix::io::Errno::LOOP.into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn found(path: impl AsRef<Path>) -> Result<String, Unmatchable> {
        let located = locate(path.as_ref()).unwrap();
        located.file.map(|file| file.to_string())
    }

    #[test]
    fn a_file_is_found_however_it_is_reached() {
        let dir = tempfile::tempdir().unwrap();
        let at = |name: &str| dir.path().join(name);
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
        for (given, real) in [
            ("zero", "/dev/zero"),
            ("proc/self/root/proc/version", "/proc/version"),
            ("proc/mounts", "/proc/self/mounts"),
            ("proc/self/missing", "/proc/self/missing"),
            ("chain/mem", "/proc/4194304/task/1/mem"),
        ] {
            assert_eq!(found(at(given)).as_deref(), Ok(real));
        }
        assert_eq!(found(at("pagemap")), Err(Unmatchable::OtherFilesystem));
        assert_eq!(found(at("proc")), Err(Unmatchable::Directory));
        for path in [at("loop"), "/sys/class/net/absent0/mtu".into()] {
            assert_eq!(locate(&path).unwrap_err().code, "explain.unresolved");
        }
    }
}
