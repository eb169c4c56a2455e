//! Signals as a descriptor, since every process of `exec` blocks them all and polls.

use nix::sys::{
    signal::SigSet,
    signalfd::{SfdFlags, SignalFd},
};

pub fn open(signals: impl Into<SigSet>) -> nix::Result<SignalFd> {
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    SignalFd::with_flags(&signals.into(), flags)
}
