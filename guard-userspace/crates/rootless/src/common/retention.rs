//! Measures how much the reader, and whoever captures its output, has grown.

use guard_common::limits::budget::OpenFile;
use guard_linux::{host::monotonic_ns, thread::Thread};
use rustix::fs::FileType;

/// Notes a read of a file whose lowest `maxRetained` is `limit`.
pub fn observe(open: &OpenFile, reader: Thread, process: u32, limit: u64) {
    if limit == u64::MAX
        || !open
            .retention
            .wants_sample(monotonic_ns(), open.bytes.get(), process.into(), limit)
    {
        return;
    }
    let stdout = reader
        .stat("fd/1")
        .map(|status| FileType::from_raw_mode(status.st_mode));
    let may_be_captured = matches!(stdout, Ok(FileType::Fifo | FileType::Socket));
    let (mut next, mut growth) = (reader, 0);
    for holder in &open.retention.holders {
        let Ok(status) = next.status() else {
            break;
        };
        let number = |name| status.first::<u64>(name).unwrap_or(0);
        growth += holder.growth(number("Tgid"), status.private_bytes());
        next = Thread(number("PPid") as u32);
        // Every process beneath this one is guarded.
        if !may_be_captured || next.0 == std::process::id() {
            break;
        }
    }
    open.retention.growth.set(growth);
}
