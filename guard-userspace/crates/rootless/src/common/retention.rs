//! Measures `maxRetained`: the memory growth of a reader, and of whatever captures its output.

use guard_common::limits::open_file::OpenFile;
use guard_linux::{host::monotonic_ns, thread::Thread};
use rustix::fs::FileType;

/// Updates the growth in `open`, if a sample is due. `limit` is the lowest `maxRetained`.
pub fn measure(open: &OpenFile, reader: Thread, pid: u32, limit: u64) {
    let (retention, bytes) = (&open.retention, open.bytes.get());
    if !retention.wants_sample(monotonic_ns(), bytes, pid.into(), limit) {
        return;
    }
    let stdout = reader.stat("fd/1");
    let stdout = stdout.map(|status| FileType::from_raw_mode(status.st_mode));
    let may_be_captured = matches!(stdout, Ok(FileType::Fifo | FileType::Socket));
    let (mut next, mut growth) = (reader, 0);
    for holder in &retention.holders {
        let Ok(status) = next.status() else { break };
        let number = |name| status.first::<u64>(name).unwrap_or(0);
        growth += holder.growth(number("Tgid"), status.private_bytes());
        next = Thread(number("PPid") as u32);
        // Only our descendants are guarded, so the walk up the parents stops at this process.
        if !may_be_captured || next.0 == std::process::id() {
            break;
        }
    }
    retention.growth.set(growth);
}
