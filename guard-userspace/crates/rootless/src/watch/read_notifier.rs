//! Learns from inotify whether any process has read a file, where its position does not show that.

use std::{collections::HashSet, mem::MaybeUninit, os::fd::OwnedFd, sync::LazyLock, thread};

use guard_linux::{host, thread::Thread};
use procfs::KernelVersion;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

/// A one-shot watch on one file. It fires at the first read, so a stream pays for only one event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InotifyWatch(i32);

#[derive(Default)]
pub struct ReadNotifier {
    /// Made on demand: a user may have only 128 instances, and closing one takes milliseconds.
    inotify: Option<OwnedFd>,
    armed: HashSet<InotifyWatch>,
    pub is_disabled: bool,
}

impl ReadNotifier {
    /// Before Linux 6.5, `splice` does not count as a read.
    pub fn sees_splice() -> bool {
        static SEES_SPLICE: LazyLock<bool> = LazyLock::new(|| {
            host::kernel_release()
                .parse()
                .is_ok_and(|it: KernelVersion| it >= KernelVersion::new(6, 5, 0))
        });
        *SEES_SPLICE
    }

    pub fn is_open(&self) -> bool {
        self.inotify.is_some()
    }

    /// Watches the file behind a thread's descriptor. `None` if inotify cannot be used.
    pub fn watch(&mut self, thread: Thread, fd: u32) -> Option<InotifyWatch> {
        if self.inotify.is_none() && !self.is_disabled {
            self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let file = thread.proc_dir().join(format!("fd/{fd}"));
        let once = WatchFlags::ACCESS | WatchFlags::ONESHOT;
        let watch = InotifyWatch(inotify::add_watch(self.inotify.as_ref()?, file, once).ok()?);
        self.armed.insert(watch);
        Some(watch)
    }

    /// Whether the file has been read since the watch was added.
    pub fn has_fired(&mut self, watch: InotifyWatch) -> bool {
        if let Some(inotify) = &self.inotify {
            let mut buffer = [MaybeUninit::uninit(); 1024];
            let mut events = inotify::Reader::new(inotify, &mut buffer);
            while let Ok(event) = events.next() {
                if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                    self.armed.clear();
                }
                self.armed.remove(&InotifyWatch(event.wd()));
            }
        }
        !self.armed.contains(&watch)
    }

    /// Closes the instance on another thread, since that is slow. No watch may still be in use.
    pub fn close(&mut self) {
        self.armed.clear();
        if let Some(inotify) = self.inotify.take() {
            let _ = thread::Builder::new().spawn(move || drop(inotify));
        }
    }
}
