//! The descriptors of one process, and which of them are restricted: denied or capped by a rule.

use std::{collections::BTreeMap, io};

use guard_common::{
    limits::access::Blocking,
    matcher::identity::{PathRoot, device_bit},
};
use guard_linux::{file::CachedStat, thread::Thread, tree};
use guard_policy::tables::FileKey;
use guard_resolve::ResolvedFile;
use rustix::fs::{self, Mode, OFlags};

use super::{context::WatchContext, restricted_file::RestrictedFile};
use crate::common::{FdInfo, MatchedRules};

/// The facts about a process that decide which of its files are restricted.
#[derive(Clone, Copy)]
pub struct FdOwner<'a> {
    context: &'a WatchContext,
    thread: Thread,
    /// The selector keys of the selected programs that it has run.
    executables: &'a [u64],
}

#[derive(Default)]
pub struct ProcessFds {
    /// Only the descriptors that may be pseudo-files.
    entries: BTreeMap<u32, FdEntry>,
    /// How many descriptors of any kind the last scan found.
    pub total: u32,
}

struct FdEntry {
    /// Its device and inode. The same file, reopened under the same number, looks unchanged.
    identity: (u64, u64),
    /// `None` if no rule names the file. Whether a rule applies also depends on `blocking`.
    target: Option<ResolvedFile>,
    blocking: Option<Blocking>,
    file: Option<Box<RestrictedFile>>,
}

pub struct RestrictedFd {
    pub fd: u32,
    pub info: FdInfo,
    pub is_new: bool,
}

impl ProcessFds {
    /// Lists `/proc/PID/fd`, and returns the restricted descriptors. An empty list is an error, and
    /// no file is forgotten, since that is how a thread looks that has exited.
    pub fn scan(&mut self, owner: FdOwner) -> io::Result<Vec<RestrictedFd>> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let dir = fs::open(owner.thread.proc_dir().join("fd"), flags, Mode::empty())?;
        let mut buffer = Vec::with_capacity(4096);
        let mut listing = fs::RawDir::new(&dir, buffer.spare_capacity_mut());
        let (mut candidates, mut restricted) = (Vec::new(), Vec::new());
        self.total = 0;
        while let Some(entry) = listing.next().transpose()? {
            let name = entry.file_name().to_str().unwrap_or_default();
            let Ok(fd) = name.parse() else { continue };
            self.total += 1;
            if let Ok(status) = CachedStat::at(&dir, name)
                && owner.may_be_restricted(status)
            {
                candidates.push(fd);
                restricted.extend(self.examine(owner, fd, status));
            }
        }
        if self.total == 0 {
            return Err(io::ErrorKind::NotFound.into());
        }
        (self.entries).retain(|fd, _| candidates.binary_search(fd).is_ok());
        Ok(restricted)
    }

    /// Updates one descriptor, and its position, while its thread is stopped under ptrace.
    pub fn refresh(&mut self, owner: FdOwner, fd: u32) -> Option<&mut RestrictedFile> {
        let status = owner.thread.fd_stat(fd).ok();
        let Some(status) = status.filter(|&it| owner.may_be_restricted(it)) else {
            self.forget(fd);
            return None;
        };
        let info = self.examine(owner, fd, status)?.info;
        let file = self.get(fd)?;
        file.estimate.position = file.position_in(info);
        Some(file)
    }

    fn examine(&mut self, owner: FdOwner, fd: u32, status: CachedStat) -> Option<RestrictedFd> {
        if owner.context.ignored_fds.iter().any(|it| it.contains(&fd)) {
            return None;
        }
        let identity = (status.device, status.inode);
        if self.entries.get(&fd).map(|it| it.identity) != Some(identity) {
            self.forget(fd);
            let entry = FdEntry {
                identity,
                target: owner.identify(fd, identity).ok()?,
                blocking: None,
                file: None,
            };
            self.entries.insert(fd, entry);
        }
        let entry = self.entries.get_mut(&fd)?;
        let target = entry.target.as_ref()?;
        let (info, mut is_new) = (FdInfo::of(owner.thread, fd), false);
        let blocking = info.map(|it| it.blocking);
        if std::mem::replace(&mut entry.blocking, blocking) != blocking {
            let rules = blocking.and_then(|it| owner.match_rules(target, status, it));
            is_new = entry.file.as_ref().map(|it| &it.rules) != rules.as_ref();
            if is_new {
                entry.file = rules.zip(info).map(|(rules, info)| {
                    Box::new(RestrictedFile::new(
                        target.clone(),
                        rules,
                        owner.thread,
                        info,
                    ))
                });
            }
        }
        let info = entry.file.as_ref().and(info)?;
        Some(RestrictedFd { fd, info, is_new })
    }

    pub fn get(&mut self, fd: u32) -> Option<&mut RestrictedFile> {
        self.entries.get_mut(&fd)?.file.as_deref_mut()
    }

    pub fn files(&self) -> impl Iterator<Item = &RestrictedFile> {
        self.entries.values().filter_map(|it| it.file.as_deref())
    }

    pub fn forget(&mut self, fd: u32) {
        self.entries.remove(&fd);
    }
}

impl<'a> FdOwner<'a> {
    pub fn new(context: &'a WatchContext, thread: Thread, executables: &'a [u64]) -> Self {
        Self {
            context,
            thread,
            executables,
        }
    }

    /// A prefilter that is false for nearly every file, `/dev/null` included.
    fn may_be_restricted(self, status: CachedStat) -> bool {
        if !status.kind.is_char_device() {
            return guard_resolve::may_be_pseudo_file(status);
        }
        let bit = device_bit(guard_resolve::device(status.rdev));
        self.context.run.may_match(PathRoot::Device, bit)
    }

    /// Fails if the descriptor no longer has this `identity`.
    fn identify(self, fd: u32, identity: (u64, u64)) -> io::Result<Option<ResolvedFile>> {
        let handle = self.thread.open_path(&format!("fd/{fd}"))?;
        let status = fs::fstat(&handle)?;
        if (status.st_dev, status.st_ino) != identity {
            return Err(io::ErrorKind::NotFound.into());
        }
        let target = self.context.run.identify(&handle, self.thread)?;
        Ok(target.filter(|it| self.context.run.has_rule_for(it)))
    }

    fn match_rules(
        self,
        target: &ResolvedFile,
        status: CachedStat,
        blocking: Blocking,
    ) -> Option<MatchedRules> {
        let is_own = || match target.identity {
            FileKey::File(..) => target.own,
            FileKey::Device(_) => self.is_own_terminal(status.rdev),
        };
        (self.context.run).match_rules(target, self.thread, self.executables, blocking, is_own)
    }

    /// Stdin does not count, nor does the controlling terminal of a session leader. The open itself
    /// may have made the terminal either of those, and the other engines judge before the open.
    fn is_own_terminal(self, device: u64) -> bool {
        let is_on = |link| self.thread.stat(link).is_ok_and(|it| it.st_rdev == device);
        let is_controlling = || {
            tree::live_stat(self.thread.0.cast_signed()).is_some_and(|it| {
                u64::from(it.tty_nr.cast_unsigned()) == device && it.session != it.pid
            })
        };
        self.context.inherited_devices.contains(&device)
            || is_on("fd/1")
            || is_on("fd/2")
            || is_controlling()
    }
}
