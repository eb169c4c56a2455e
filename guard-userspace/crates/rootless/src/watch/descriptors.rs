//! The descriptors of one process, and which of them a policy rules.

use std::{collections::BTreeMap, io};

use guard_common::{
    limits::decision::Blocking,
    matcher::identity::{Root, device_bit},
};
use guard_linux::{file::Cached, thread::Thread, tree};
use guard_policy::tables::FileKey;
use guard_resolve::Target;
use rustix::fs::{self, Mode, OFlags};

use super::{
    member::Context,
    ruled_file::{Info, RuledFile},
};
use crate::common::Interest;

/// What decides whether a file is ruled for a process.
#[derive(Clone, Copy)]
pub struct Holder<'a> {
    context: &'a Context,
    view: Thread,
    /// The keys of the selected programs that it has run.
    executables: &'a [u64],
}

/// Only those that may be pseudo-files are kept.
#[derive(Default)]
pub struct Descriptors {
    slots: BTreeMap<u32, Slot>,
    /// How many there were in all, at the last scan.
    pub count: u32,
}

struct Slot {
    /// Its device and inode. The same file, opened anew under the same number, looks the same.
    identity: (u64, u64),
    /// `None` if no rule names it. Whether one applies depends on flags that can change.
    target: Option<Target>,
    blocking: Option<Blocking>,
    file: Option<Box<RuledFile>>,
}

impl Descriptors {
    /// Returns the ruled ones, and whether each is new.
    pub fn scan(&mut self, holder: Holder) -> io::Result<Vec<(u32, Info, bool)>> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = fs::open(holder.view.folder().join("fd"), flags, Mode::empty())?;
        let mut buffer = Vec::with_capacity(4096);
        let mut entries = fs::RawDir::new(&folder, buffer.spare_capacity_mut());
        let (mut candidates, mut ruled) = (Vec::new(), Vec::new());
        self.count = 0;
        while let Some(entry) = entries.next().transpose()? {
            let name = entry.file_name().to_str().unwrap_or_default();
            let Ok(number) = name.parse() else { continue };
            self.count += 1;
            if let Ok(status) = Cached::at(&folder, name)
                && holder.may_be_ruled(status)
            {
                candidates.push(number);
                ruled.extend(
                    self.examine(holder, number, status)
                        .map(|(info, is_new)| (number, info, is_new)),
                );
            }
        }
        self.slots
            .retain(|number, _| candidates.binary_search(number).is_ok());
        Ok(ruled)
    }

    /// Looks at one descriptor of a thread that is stopped.
    pub fn refresh(&mut self, holder: Holder, number: u32) -> Option<&mut RuledFile> {
        let status = holder.view.cached(number);
        let Some(status) = status.ok().filter(|&it| holder.may_be_ruled(it)) else {
            self.forget(number);
            return None;
        };
        let (info, _) = self.examine(holder, number, status)?;
        let file = self.get(number)?;
        file.note_position(info);
        Some(file)
    }

    /// `None` unless it is ruled.
    fn examine(&mut self, holder: Holder, number: u32, status: Cached) -> Option<(Info, bool)> {
        if holder.context.spared.iter().any(|it| it.contains(&number)) {
            return None;
        }
        let identity = (status.device, status.inode);
        if self
            .slots
            .get(&number)
            .is_none_or(|slot| slot.identity != identity)
        {
            self.forget(number);
            let slot = Slot {
                identity,
                target: holder.identify(number, identity).ok()?,
                blocking: None,
                file: None,
            };
            self.slots.insert(number, slot);
        }
        let slot = self.slots.get_mut(&number)?;
        let target = slot.target.as_ref()?;
        let info = Info::of(holder.view, number);
        let blocking = info.map(|it| it.blocking);
        if std::mem::replace(&mut slot.blocking, blocking) != blocking {
            let interest = blocking.and_then(|it| holder.interest(target, status, it));
            if slot.file.as_ref().map(|it| &it.interest) != interest.as_ref() {
                slot.file = (interest.zip(info)).map(|(interest, info)| {
                    Box::new(RuledFile::new(target.clone(), interest, holder.view, info))
                });
                return slot.file.as_ref().and(info).map(|info| (info, true));
            }
        }
        slot.file.as_ref().and(info).map(|info| (info, false))
    }

    pub fn get(&mut self, number: u32) -> Option<&mut RuledFile> {
        self.slots.get_mut(&number)?.file.as_deref_mut()
    }

    pub fn files(&self) -> impl Iterator<Item = &RuledFile> {
        self.slots.values().filter_map(|slot| slot.file.as_deref())
    }

    pub fn forget(&mut self, number: u32) {
        self.slots.remove(&number);
    }
}

impl<'a> Holder<'a> {
    pub fn new(context: &'a Context, view: Thread, executables: &'a [u64]) -> Self {
        Self {
            context,
            view,
            executables,
        }
    }

    /// False for nearly every file, `/dev/null` included.
    fn may_be_ruled(self, status: Cached) -> bool {
        match status.kind.is_char_device() {
            true => self.context.run.may_match(
                Root::Device,
                device_bit(guard_resolve::device(status.represents)),
            ),
            false => guard_resolve::may_be_pseudo_file(status),
        }
    }

    fn identify(self, number: u32, identity: (u64, u64)) -> io::Result<Option<Target>> {
        let handle = self.view.handle(&format!("fd/{number}"))?;
        let status = fs::fstat(&handle)?;
        if (status.st_dev, status.st_ino) != identity {
            return Err(io::ErrorKind::NotFound.into());
        }
        let may_match = |root, bit| self.context.run.may_match(root, bit);
        let target = Target::of(
            &handle,
            self.view,
            b"",
            self.context.run.devices(),
            may_match,
        )?;
        Ok(target.filter(|it| self.context.run.may_rule(it)))
    }

    fn interest(self, target: &Target, status: Cached, blocking: Blocking) -> Option<Interest> {
        let is_own = || match target.identity {
            FileKey::File(..) => target.own,
            FileKey::Device(_) => self.is_own_terminal(status.represents),
        };
        (self.context.run).interest(target, self.view, self.executables, blocking, is_own)
    }

    /// The other engines judge an open, before it can make a terminal the opener's own by becoming
    /// its stdin, or the controlling terminal of a session that it leads.
    fn is_own_terminal(self, device: u64) -> bool {
        let is_on = |link| self.view.stat(link).is_ok_and(|it| it.st_rdev == device);
        let is_controlling = || {
            let stat = tree::living(self.view.0.cast_signed());
            stat.is_some_and(|it| {
                u64::from(it.tty_nr.cast_unsigned()) == device && it.session != it.pid
            })
        };
        self.context.inherited_devices.contains(&device)
            || is_on("fd/1")
            || is_on("fd/2")
            || is_controlling()
    }
}

/// Whether it has an io_uring, whose reads are in no count and are made by no call.
pub fn has_ring(view: Thread) -> bool {
    let is_ring = |number| {
        view.target(&format!("fd/{number}"))
            .is_ok_and(|it| it == *"anon_inode:[io_uring]")
    };
    view.descriptors().into_iter().flatten().any(is_ring)
}
