//! Fails a call, and ends its process if the rule says so.

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::listener::{Answer, Trap};

pub struct Refusal {
    pub errno: i32,
    pub kills: bool,
}

impl Refusal {
    pub fn carry_out(self, trap: &Trap) -> Answer {
        let hold = || {
            let process = Pid::from_raw(trap.thread.process().ok()? as i32)?;
            pidfd_open(process, PidfdFlags::empty()).ok()
        };
        // Checked after the process is held, so that its id cannot have passed to another.
        if let Some(process) = self
            .kills
            .then(hold)
            .flatten()
            .filter(|_| trap.is_waiting())
        {
            let _ = pidfd_send_signal(process, Signal::KILL);
        }
        Answer::Fail(self.errno)
    }
}
