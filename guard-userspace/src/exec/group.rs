//! A command that makes a process group of its own, as shells and `timeout` do.
//!
//! Run directly as a shell's job, it would lead the job's group already, and so
//! keep the terminal. Under `exec` it leaves that group, and the front makes up for it.

use rustix::{
    fs::{Mode, OFlags},
    process::{self, Pid},
    termios::{tcgetpgrp, tcsetpgrp},
};

use crate::sys::signal;

pub struct OwnGroup(Pid);

impl OwnGroup {
    pub fn of(command: Pid) -> Option<Self> {
        let has_left = process::getpgrp() == process::getpid()
            && process::getpgid(Some(command)) == Ok(command)
            && process::getsid(Some(command)) == process::getsid(None);
        has_left.then_some(Self(command))
    }

    pub fn signal(&self, number: i32) {
        signal::send_to_group(self.0, number);
    }

    /// Puts it in the foreground, if that is where the front is, and says whether it did.
    pub fn take_terminal(&self) -> bool {
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        rustix::fs::open("/dev/tty", flags, Mode::empty()).is_ok_and(|terminal| {
            tcgetpgrp(&terminal) == Ok(process::getpgrp()) && tcsetpgrp(&terminal, self.0).is_ok()
        })
    }
}
