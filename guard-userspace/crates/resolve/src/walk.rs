//! Walks a path as the kernel would for another thread: from that thread's root and working
//! directory, and with `/proc/self` meaning its process. The walk opens only with `O_PATH`.

use std::{ffi::CString, io, os::fd::OwnedFd};

use guard_common::matcher::identity::PathRoot;
use guard_linux::thread::Thread;
use rustix::{
    fs::{self, AtFlags, Mode, OFlags, ResolveFlags, StatxFlags},
    io::Errno,
};

use crate::{handle, handle::HANDLE, pids};

/// As many symlinks as the kernel follows in one path.
pub const MAX_LINKS: usize = 40;

/// A path, and how it was given to the kernel.
pub struct PathLookup {
    pub thread: Thread,
    /// The descriptor that a relative path starts from, or `AT_FDCWD`.
    pub dirfd: i32,
    pub path: Vec<u8>,
    pub follows_last_link: bool,
    /// The `RESOLVE_*` flags of `openat2`.
    pub resolve_flags: ResolveFlags,
}

/// One name, looked up in one directory.
pub struct WalkStep {
    pub dir: OwnedFd,
    pub name: CString,
    /// A magic link, such as `/proc/PID/fd/3`, which leads to a file and not to a path.
    pub is_magic_link: bool,
    is_symlink: bool,
}

impl WalkStep {
    /// Whether it is a symlink that the kernel would not follow for the calling
    /// thread, because of `nosymfollow` or `fs.protected_symlinks`.
    pub fn is_forbidden_symlink(&self) -> bool {
        // The kernel makes those checks first. `BENEATH` then stops it from leaving the
        // directory, with a different error.
        let beneath = ResolveFlags::BENEATH;
        let follow = || fs::openat2(&self.dir, &*self.name, HANDLE, Mode::empty(), beneath);
        self.is_symlink && matches!(follow(), Err(Errno::LOOP | Errno::ACCESS))
    }

    pub fn open(&self, flags: OFlags) -> Result<OwnedFd, Errno> {
        let flags = match self.is_magic_link {
            true => flags | OFlags::CLOEXEC,
            false => flags | OFlags::CLOEXEC | OFlags::NOFOLLOW,
        };
        fs::openat(&self.dir, &*self.name, flags, Mode::empty())
    }
}

/// Where a path led, and by which steps.
pub struct WalkedPath {
    pub steps: Vec<WalkStep>,
    pub file: OwnedFd,
}

impl PathLookup {
    /// Walks the path, unless one `openat2` shows that the file is ordinary or missing.
    pub fn walk_to_pseudo_file(&self) -> io::Result<Option<WalkedPath>> {
        let start = self.start()?;
        // A path with no symlink, and no `..` that leaves its start, means the same to everyone.
        let bounds = match self.is_absolute() {
            true => ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT,
            false => ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH,
        };
        match fs::openat2(&start, &self.path, HANDLE, Mode::empty(), bounds) {
            Ok(file) if !handle::may_be_pseudo_file(&fs::fstat(&file)?) => Ok(None),
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            _ => self.walk_from(start).map(Some),
        }
    }

    pub fn walk(&self) -> io::Result<WalkedPath> {
        self.walk_from(self.start()?)
    }

    fn is_absolute(&self) -> bool {
        self.path.starts_with(b"/")
    }

    fn start(&self) -> io::Result<OwnedFd> {
        if self.is_absolute() {
            self.root()
        } else {
            self.start_dir()
        }
    }

    fn start_dir(&self) -> io::Result<OwnedFd> {
        match self.dirfd {
            libc::AT_FDCWD => self.thread.open_path("cwd"),
            number => self.thread.open_path(&format!("fd/{number}")),
        }
    }

    fn root(&self) -> io::Result<OwnedFd> {
        self.fail_if(ResolveFlags::BENEATH)?;
        self.top()
    }

    /// Where `..` stops.
    fn top(&self) -> io::Result<OwnedFd> {
        let scoped = ResolveFlags::IN_ROOT | ResolveFlags::BENEATH;
        if self.resolve_flags.intersects(scoped) {
            self.start_dir()
        } else {
            self.thread.open_path("root")
        }
    }

    /// Fails if the look-up has any of these flags, as the thread's own call then would.
    fn fail_if(&self, resolve_flags: ResolveFlags) -> io::Result<()> {
        if self.resolve_flags.intersects(resolve_flags) {
            Err(Errno::XDEV.into())
        } else {
            Ok(())
        }
    }

    fn walk_from(&self, mut here: OwnedFd) -> io::Result<WalkedPath> {
        let (mut steps, mut names, mut links) = (Vec::new(), Vec::new(), 0);
        push_names(&mut names, &self.path)?;
        // The kernel looks the root up lazily. Until it has, `NO_XDEV` takes a symlink to an
        // absolute path for a crossing of mounts.
        let mut root_is_known =
            self.is_absolute() || self.resolve_flags.contains(ResolveFlags::IN_ROOT);
        while let Some(name) = names.pop() {
            root_is_known |= name.as_bytes() == b"..";
            if name.as_bytes() == b".." && mount_and_inode(&here)? == mount_and_inode(&self.top()?)?
            {
                self.fail_if(ResolveFlags::BENEATH)?;
                continue;
            }
            let is_last = names.is_empty();
            let link = if is_last && !self.follows_last_link {
                None
            } else {
                self.link(&here, &name)?
            };
            if link.is_some() {
                self.fail_if(ResolveFlags::NO_SYMLINKS)?;
                links += 1;
                if links > MAX_LINKS {
                    return Err(Errno::LOOP.into());
                }
            }
            let step = WalkStep {
                dir: here,
                name,
                is_symlink: matches!(link, Some(LinkTarget::Path(_))),
                is_magic_link: matches!(link, Some(LinkTarget::Magic)),
            };
            here = match link {
                Some(LinkTarget::Path(target)) => {
                    push_names(&mut names, &target)?;
                    if target.starts_with(b"/") {
                        if !root_is_known {
                            self.fail_if(ResolveFlags::NO_XDEV)?;
                        }
                        self.root()?
                    } else {
                        step.dir.try_clone()?
                    }
                }
                // With `O_PATH`, only `O_DIRECTORY` triggers an automount.
                _ if !is_last => step.open(HANDLE | OFlags::DIRECTORY)?,
                _ => step.open(HANDLE)?,
            };
            if self.resolve_flags.contains(ResolveFlags::NO_XDEV)
                && mount_and_inode(&here)?.0 != mount_and_inode(&step.dir)?.0
            {
                return Err(Errno::XDEV.into());
            }
            steps.push(step);
        }
        Ok(WalkedPath { steps, file: here })
    }

    fn link(&self, dir: &OwnedFd, name: &CString) -> io::Result<Option<LinkTarget>> {
        let is_self = [c"self", c"thread-self"].contains(&name.as_c_str());
        if is_self && pids::is_proc_root(dir) {
            let (process, thread) = pids::ids_in(self.thread, dir)?;
            let target = match name.as_bytes() {
                b"self" => process.to_string(),
                _ => format!("{process}/task/{thread}"),
            };
            return Ok(Some(LinkTarget::Path(target.into())));
        }
        let target = match fs::readlinkat(dir, name, Vec::new()) {
            Err(Errno::INVAL) => return Ok(None),
            target => target?,
        };
        if handle::filesystem(dir)? == Some(PathRoot::Proc) && !pids::is_proc_root(dir) {
            self.fail_if(
                ResolveFlags::NO_MAGICLINKS | ResolveFlags::IN_ROOT | ResolveFlags::BENEATH,
            )?;
            return Ok(Some(LinkTarget::Magic));
        }
        Ok(Some(LinkTarget::Path(target.into_bytes())))
    }
}

enum LinkTarget {
    Path(Vec<u8>),
    Magic,
}

/// Adds a path's names to a stack, the first on top.
fn push_names(stack: &mut Vec<CString>, path: &[u8]) -> io::Result<()> {
    if path.ends_with(b"/") {
        stack.push(c".".into());
    }
    for name in path
        .rsplit(|&byte| byte == b'/')
        .filter(|name| !name.is_empty())
    {
        stack.push(CString::new(name)?);
    }
    Ok(())
}

fn mount_and_inode(handle: &OwnedFd) -> io::Result<(u64, u64)> {
    let wanted = StatxFlags::MNT_ID | StatxFlags::INO;
    let status = fs::statx(handle, "", AtFlags::EMPTY_PATH, wanted)?;
    Ok((status.stx_mnt_id, status.stx_ino))
}

#[cfg(test)]
mod tests {
    use std::os::{fd::AsRawFd, unix::fs::symlink};

    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

        #[test]
        fn a_walk_ends_where_the_kernels_does(
            names in vec(select(&["", ".", "..", "dir", "file", "up", "loop", "zero", "me", "top", "stat", "cwd", "slashed"][..]), 1..5),
            resolve_flags in select(&[0, 1, 2, 4, 8, 16, 18][..]),
            follows_last_link: bool,
        ) {
            let tree = tempfile::tempdir().unwrap();
            std::fs::create_dir(tree.path().join("dir")).unwrap();
            std::fs::write(tree.path().join("file"), "").unwrap();
            for (name, target) in [
                ("dir/up", ".."), ("loop", "loop"), ("zero", "/dev/zero"),
                ("me", "/proc/thread-self"), ("top", "/"), ("slashed", "file/"),
            ] {
                symlink(target, tree.path().join(name)).unwrap();
            }
            let dir = fs::open(tree.path(), HANDLE, Mode::empty()).unwrap();
            let lookup = PathLookup {
                thread: Thread(rustix::thread::gettid().as_raw_pid() as u32),
                dirfd: dir.as_raw_fd(),
                path: names.join("/").into(),
                follows_last_link,
                resolve_flags: ResolveFlags::from_bits_retain(resolve_flags),
            };
            prop_assume!(!lookup.path.is_empty());

            let flags = if follows_last_link { HANDLE } else { HANDLE | OFlags::NOFOLLOW };
            let kernels = fs::openat2(&dir, &lookup.path, flags, Mode::empty(), lookup.resolve_flags);
            // A rename anywhere on the machine can make the kernel give up on `..`.
            prop_assume!(!matches!(kernels, Err(Errno::AGAIN)));
            let (ours, kernels) = (lookup.walk().ok().map(|walk| walk.file), kernels.ok());
            let identity_of = |file: &Option<OwnedFd>| file.as_ref().map(|file| mount_and_inode(file).unwrap());
            prop_assert_eq!(identity_of(&ours), identity_of(&kernels));
        }
    }
}
