//! Learns from inotify whether anybody has read a file, where its position does not show that.

use std::{collections::HashSet, mem::MaybeUninit, os::fd::OwnedFd, path::Path, thread};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

/// One question about one file. It is answered by the first read, so a stream pays for one event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Question(i32);

#[derive(Default)]
pub struct Witness {
    /// Made when it is needed: a user has only 128, and closing one takes milliseconds.
    inotify: Option<OwnedFd>,
    unanswered: HashSet<Question>,
    is_absent: bool,
}

impl Witness {
    /// One that can never be asked.
    pub fn absent() -> Self {
        Self {
            is_absent: true,
            ..Self::default()
        }
    }

    pub fn is_in_use(&self) -> bool {
        self.inotify.is_some()
    }

    /// `None` if there is no telling.
    pub fn ask(&mut self, file: &Path) -> Option<Question> {
        if self.inotify.is_none() && !self.is_absent {
            self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let once = WatchFlags::ACCESS | WatchFlags::ONESHOT;
        let question = Question(inotify::add_watch(self.inotify.as_ref()?, file, once).ok()?);
        self.unanswered.insert(question);
        Some(question)
    }

    /// Whether the file has been read since the question was asked.
    pub fn has_seen_a_read(&mut self, question: Question) -> bool {
        if let Some(inotify) = &self.inotify {
            let mut buffer = [MaybeUninit::uninit(); 1024];
            let mut events = inotify::Reader::new(inotify, &mut buffer);
            while let Ok(event) = events.next() {
                if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                    self.unanswered.clear();
                }
                self.unanswered.remove(&Question(event.wd()));
            }
        }
        !self.unanswered.contains(&question)
    }

    /// Gives the instance back. No question may be open.
    pub fn dismiss(&mut self) {
        self.unanswered.clear();
        if let Some(inotify) = self.inotify.take() {
            let _ = thread::Builder::new().spawn(move || drop(inotify));
        }
    }
}
