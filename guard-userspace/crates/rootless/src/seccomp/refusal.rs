//! Fails a call, and ends its process if the rule says so.

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::listener::{Answer, Trap};
use crate::common::Refusal;

pub fn carry_out(refusal: &Refusal, trap: &Trap) -> Answer {
    let hold = || {
        let process = Pid::from_raw(trap.thread.process().ok()? as i32)?;
        pidfd_open(process, PidfdFlags::empty()).ok()
    };
    // Checked after the process is held, so that its id cannot have passed to another.
    if let Some(process) = refusal
        .kills
        .then(hold)
        .flatten()
        .filter(|_| trap.is_waiting())
    {
        let _ = pidfd_send_signal(process, Signal::KILL);
    }
    Answer::Fail(refusal.errno)
}
