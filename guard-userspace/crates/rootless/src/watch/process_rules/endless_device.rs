//! Whether a process reads an endless device, as far as its descriptors show.

use guard_linux::thread::Thread;

use super::program::Program;
use crate::common::{is_endless_device, streamable_fds};

pub fn is_open_in(process: Thread) -> bool {
    (streamable_fds(process).into_iter()).any(|fd| is_endless(process, fd))
}

/// The device's descriptor, if that is what the process was started to read. A runtime may hold
/// `/dev/urandom` open while it reads something else.
pub fn input_of(process: Thread) -> Option<u32> {
    input_among(process, &streamable_fds(process))
}

/// As [`input_of`], for a caller that has listed the streamable descriptors already.
pub fn input_among(process: Thread, inputs: &[u32]) -> Option<u32> {
    let fd = *inputs.iter().find(|&&it| is_endless(process, it))?;
    let is_named = || {
        let device = process.read_link(&format!("fd/{fd}"));
        device.is_ok_and(|it| Program::of(process).mentions(&it))
    };
    (fd == 0 || inputs.iter().all(|&it| is_endless(process, it)) || is_named()).then_some(fd)
}

fn is_endless(process: Thread, fd: u32) -> bool {
    process.fd_stat(fd).is_ok_and(is_endless_device)
}
