//! How much of the free space where a reader writes its stream has used up.

use std::{cmp::Reverse, collections::HashMap, io, os::unix::ffi::OsStrExt};

use guard_common::stream::BULK;
use rustix::fs::{self, OFlags};

use super::{Measure, Progress};
use crate::sys::thread::{Fields, Thread};

/// How many of a reader's descriptors are looked at.
const MAX_DESCRIPTORS: usize = 256;
/// After this much, free space has had time to show whether it follows the stream.
const PROVEN: u64 = 4 * BULK;
/// How many pieces the size of the largest open one a reader may have cut its output into.
const MAX_PIECES: u64 = 1024;

#[derive(Default)]
pub struct Disk {
    /// By device.
    filesystems: HashMap<u64, Filesystem>,
}

/// One that is written to, as it was when it was first seen.
struct Filesystem {
    room: u64,
    streamed: u64,
    reader: Thread,
    written: u64,
}

/// A regular file that the reader has open for writing.
struct Output {
    link: String,
    device: u64,
    /// Its size on disk; and the same if the reader writes at its end, or else 0.
    stored: u64,
    appended: u64,
}

impl Disk {
    pub fn measure(&mut self, Progress { reader, streamed }: Progress) -> io::Result<Measure> {
        let numbers = reader.descriptors()?.take(MAX_DESCRIPTORS);
        let mut outputs: Vec<_> = numbers.filter_map(|it| Output::of(reader, it)).collect();
        outputs.sort_by_key(|output| (output.device, Reverse((output.appended, output.stored))));
        outputs.dedup_by_key(|output| output.device);

        let mut measures = Vec::new();
        for output in outputs {
            let Some(left) = free_space(reader, &output.link) else {
                continue;
            };
            let written = (reader.io().and_then(|io| io.first("wchar"))).unwrap_or(0);
            let first = (self.filesystems.entry(output.device)).or_insert(Filesystem {
                room: left,
                streamed,
                reader,
                written,
            });
            first.room = first.room.max(left);
            let (fall, read) = (first.room - left, streamed.saturating_sub(first.streamed));
            // A dump in hex is larger than what it was made from.
            let made = if first.reader == reader {
                written.saturating_sub(first.written)
            } else {
                0
            };
            let place = reader.target(&output.link).unwrap_or_default();
            // A log is no outlet for the stream, however fast someone else fills its disk.
            let weight = streamed
                .max(made)
                .min(output.stored.saturating_mul(MAX_PIECES));
            measures.push(Measure {
                used: if weight >= fall / 2 { fall } else { 0 },
                follows: output.grows_with(streamed, read, fall),
                room: first.room,
                left,
                place: place.as_os_str().as_bytes().to_vec(),
            });
        }
        let share = |it: &Measure| (u128::from(it.used) << 32) / u128::from(it.room.max(1));
        let worst = (measures.into_iter()).max_by_key(|it| (share(it), it.follows));
        Ok(worst.unwrap_or_default())
    }
}

impl Output {
    fn of(reader: Thread, number: u32) -> Option<Self> {
        let link = format!("fd/{number}");
        let status = reader.cached(number).ok()?;
        if !status.kind.is_file() {
            return None;
        }
        let info = Fields(reader.read(&format!("fdinfo/{number}")).ok()?);
        let flags = OFlags::from_bits_retain(info.open_flags()?);
        let stored = status.blocks.saturating_mul(512);
        let is_at_end =
            flags.contains(OFlags::APPEND) || info.first::<u64>("pos").ok()? >= status.size;
        flags
            .intersects(OFlags::WRONLY | OFlags::RDWR)
            .then_some(Self {
                link,
                device: status.device,
                stored,
                appended: if is_at_end { stored } else { 0 },
            })
    }

    /// Whether each further byte takes space, given the `fall` while the last `read` bytes passed.
    /// Position is only a first guess: a `sendfile` moves it when the whole call has ended.
    fn grows_with(&self, streamed: u64, read: u64, fall: u64) -> bool {
        if read < PROVEN {
            2 * self.appended >= streamed
        } else {
            2 * self.stored >= streamed && 2 * fall >= read
        }
    }
}

/// What an ordinary user may still write. `None` where there is no such bound, as in `/proc`.
fn free_space(reader: Thread, link: &str) -> Option<u64> {
    let status = fs::statvfs(reader.folder().join(link)).ok()?;
    (status.f_blocks != 0).then(|| status.f_bavail.saturating_mul(status.f_frsize))
}
