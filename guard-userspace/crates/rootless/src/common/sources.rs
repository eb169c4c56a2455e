//! What a process could be streaming.

use guard_linux::{
    file::Cached,
    thread::{Fields, Thread},
};
use rustix::fs::{self, FileType};

/// The descriptors from which a process could be reading in bulk.
pub fn sources(view: Thread) -> Vec<u32> {
    let is_readable = |number| {
        let flags = view
            .read(&format!("fdinfo/{number}"))
            .ok()
            .and_then(|it| Fields(it).open_flags());
        flags.is_some_and(|it| it as i32 & (libc::O_WRONLY | libc::O_PATH) == 0)
    };
    let is_source = |&number: &u32| {
        let status = view.cached(number);
        let can_stream = status.is_ok_and(|it| match it.kind {
            FileType::CharacterDevice => is_endless(it),
            FileType::Directory | FileType::Unknown => false,
            _ => true,
        });
        can_stream && !matches!(number, 1 | 2) && is_readable(number)
    };
    view.descriptors()
        .into_iter()
        .flatten()
        .filter(is_source)
        .collect()
}

/// `/dev/zero`, `full`, `random` and `urandom`, of which any read is as good as another.
pub fn is_endless(status: Cached) -> bool {
    let number = (fs::major(status.represents), fs::minor(status.represents));
    status.kind.is_char_device() && matches!(number, (1, 5 | 7..=9))
}
