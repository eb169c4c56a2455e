//! Follows a path as another thread would: from its root and its folders, and
//! with `/proc/self` meaning that thread. Nothing is opened but with `O_PATH`.

use std::{ffi::CString, io, os::fd::OwnedFd};

use guard_common::matcher::identity::Root;
use guard_linux::thread::Thread;
use rustix::{
    fs::{self, AtFlags, Mode, OFlags, ResolveFlags, StatxFlags},
    io::Errno,
};

use crate::{MAX_LINKS, handle, pids};

const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A path, and how it was given to the kernel.
pub struct Lookup {
    pub thread: Thread,
    /// The descriptor that a relative path starts from, or `AT_FDCWD`.
    pub folder: i32,
    pub path: Vec<u8>,
    pub follows_last_link: bool,
    /// Those of `openat2`.
    pub restrictions: ResolveFlags,
}

/// One name, looked up in one folder.
pub struct Step {
    pub folder: OwnedFd,
    pub name: CString,
    /// A link such as `/proc/PID/fd/3`, which leads to a file and not to a path.
    pub is_jump: bool,
    is_symlink: bool,
}

impl Step {
    /// Whether it is a symlink that the kernel would not follow for the calling
    /// thread, because of `nosymfollow` or `fs.protected_symlinks`.
    pub fn is_barred(&self) -> bool {
        // Those checks come first, and a target outside the folder then gives another error.
        let follow = || {
            fs::openat2(
                &self.folder,
                &*self.name,
                HANDLE,
                Mode::empty(),
                ResolveFlags::BENEATH,
            )
        };
        self.is_symlink && matches!(follow(), Err(Errno::LOOP | Errno::ACCESS))
    }

    pub fn open(&self, flags: OFlags) -> Result<OwnedFd, Errno> {
        let follow = if self.is_jump {
            OFlags::empty()
        } else {
            OFlags::NOFOLLOW
        };
        fs::openat(
            &self.folder,
            &*self.name,
            flags | follow | OFlags::CLOEXEC,
            Mode::empty(),
        )
    }
}

/// Where a path led, and by which steps.
pub struct Route {
    pub steps: Vec<Step>,
    pub file: OwnedFd,
}

impl Lookup {
    /// The route, unless it is plain that the file is an ordinary one.
    pub fn route_to_pseudo_file(&self) -> io::Result<Option<Route>> {
        let start = self.start()?;
        // A path with no symlink, and no `..` that leaves its start, means the same to everyone.
        let bounds = if self.is_absolute() {
            ResolveFlags::IN_ROOT
        } else {
            ResolveFlags::BENEATH
        };
        match fs::openat2(
            &start,
            &self.path,
            HANDLE,
            Mode::empty(),
            bounds | ResolveFlags::NO_SYMLINKS,
        ) {
            Ok(file) if !handle::may_be_pseudo_file(&fs::fstat(&file)?) => Ok(None),
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            _ => self.walk(start).map(Some),
        }
    }

    pub fn route(&self) -> io::Result<Route> {
        self.walk(self.start()?)
    }

    fn is_absolute(&self) -> bool {
        self.path.starts_with(b"/")
    }

    fn start(&self) -> io::Result<OwnedFd> {
        if self.is_absolute() {
            self.root()
        } else {
            self.given_folder()
        }
    }

    fn given_folder(&self) -> io::Result<OwnedFd> {
        match self.folder {
            libc::AT_FDCWD => self.thread.handle("cwd"),
            number => self.thread.handle(&format!("fd/{number}")),
        }
    }

    fn root(&self) -> io::Result<OwnedFd> {
        self.forbid(ResolveFlags::BENEATH)?;
        self.top()
    }

    /// Where `..` stops.
    fn top(&self) -> io::Result<OwnedFd> {
        if self
            .restrictions
            .intersects(ResolveFlags::IN_ROOT | ResolveFlags::BENEATH)
        {
            self.given_folder()
        } else {
            self.thread.handle("root")
        }
    }

    /// The kernel will fail the thread's own call if it has any of these.
    fn forbid(&self, restrictions: ResolveFlags) -> io::Result<()> {
        if self.restrictions.intersects(restrictions) {
            Err(Errno::XDEV.into())
        } else {
            Ok(())
        }
    }

    fn walk(&self, mut here: OwnedFd) -> io::Result<Route> {
        let (mut steps, mut names, mut links) = (Vec::new(), Vec::new(), 0);
        push_names(&mut names, &self.path)?;
        // Until the kernel has had a use for the root, it takes that for another mount.
        let mut has_met_root =
            self.is_absolute() || self.restrictions.contains(ResolveFlags::IN_ROOT);
        while let Some(name) = names.pop() {
            has_met_root |= name.as_bytes() == b"..";
            if name.as_bytes() == b".." && place(&here)? == place(&self.top()?)? {
                self.forbid(ResolveFlags::BENEATH)?;
                continue;
            }
            let is_last = names.is_empty();
            let link = if is_last && !self.follows_last_link {
                None
            } else {
                self.link(&here, &name)?
            };
            if link.is_some() {
                self.forbid(ResolveFlags::NO_SYMLINKS)?;
                links += 1;
                if links > MAX_LINKS {
                    return Err(Errno::LOOP.into());
                }
            }
            let step = Step {
                folder: here,
                name,
                is_symlink: matches!(link, Some(Link::Path(_))),
                is_jump: matches!(link, Some(Link::Jump)),
            };
            here = match link {
                Some(Link::Path(target)) => {
                    push_names(&mut names, &target)?;
                    if target.starts_with(b"/") {
                        if !has_met_root {
                            self.forbid(ResolveFlags::NO_XDEV)?;
                        }
                        self.root()?
                    } else {
                        step.folder.try_clone()?
                    }
                }
                // Only asking for a folder sets off an automount.
                _ if !is_last => step.open(HANDLE | OFlags::DIRECTORY)?,
                _ => step.open(HANDLE)?,
            };
            if self.restrictions.contains(ResolveFlags::NO_XDEV)
                && place(&here)?.0 != place(&step.folder)?.0
            {
                return Err(Errno::XDEV.into());
            }
            steps.push(step);
        }
        Ok(Route { steps, file: here })
    }

    fn link(&self, folder: &OwnedFd, name: &CString) -> io::Result<Option<Link>> {
        let is_self = [c"self", c"thread-self"].contains(&name.as_c_str());
        if is_self && pids::is_proc_root(folder) {
            let (process, thread) = pids::of(self.thread, folder)?;
            let target = match name.as_bytes() {
                b"self" => process.to_string(),
                _ => format!("{process}/task/{thread}"),
            };
            return Ok(Some(Link::Path(target.into())));
        }
        let target = match fs::readlinkat(folder, name, Vec::new()) {
            Err(Errno::INVAL) => return Ok(None),
            target => target?,
        };
        if handle::filesystem(folder)? == Some(Root::Proc) && !pids::is_proc_root(folder) {
            self.forbid(
                ResolveFlags::NO_MAGICLINKS | ResolveFlags::IN_ROOT | ResolveFlags::BENEATH,
            )?;
            return Ok(Some(Link::Jump));
        }
        Ok(Some(Link::Path(target.into_bytes())))
    }
}

enum Link {
    Path(Vec<u8>),
    Jump,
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

/// The mount and the inode.
fn place(handle: &OwnedFd) -> io::Result<(u64, u64)> {
    let status = fs::statx(
        handle,
        "",
        AtFlags::EMPTY_PATH,
        StatxFlags::MNT_ID | StatxFlags::INO,
    )?;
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
            names in vec(select(&["", ".", "..", "folder", "file", "up", "loop", "zero", "me", "top", "stat", "cwd", "slashed"][..]), 1..5),
            restrictions in select(&[0, 1, 2, 4, 8, 16, 18][..]),
            follows_last_link: bool,
        ) {
            let tree = tempfile::tempdir().unwrap();
            std::fs::create_dir(tree.path().join("folder")).unwrap();
            std::fs::write(tree.path().join("file"), "").unwrap();
            for (name, target) in [
                ("folder/up", ".."), ("loop", "loop"), ("zero", "/dev/zero"),
                ("me", "/proc/thread-self"), ("top", "/"), ("slashed", "file/"),
            ] {
                symlink(target, tree.path().join(name)).unwrap();
            }
            let folder = fs::open(tree.path(), HANDLE, Mode::empty()).unwrap();
            let lookup = Lookup {
                thread: Thread(rustix::thread::gettid().as_raw_pid() as u32),
                folder: folder.as_raw_fd(),
                path: names.join("/").into(),
                follows_last_link,
                restrictions: ResolveFlags::from_bits_retain(restrictions),
            };
            prop_assume!(!lookup.path.is_empty());

            let flags = if follows_last_link { HANDLE } else { HANDLE | OFlags::NOFOLLOW };
            let kernels = fs::openat2(&folder, &lookup.path, flags, Mode::empty(), lookup.restrictions);
            // A rename anywhere on the machine can make the kernel give up on `..`.
            prop_assume!(!matches!(kernels, Err(Errno::AGAIN)));
            let (ours, kernels) = (lookup.route().ok().map(|route| route.file), kernels.ok());
            let place_of = |file: &Option<OwnedFd>| file.as_ref().map(|file| place(file).unwrap());
            prop_assert_eq!(place_of(&ours), place_of(&kernels));
        }
    }
}
