//! Process groups.
//!
//! Shells and `timeout` make one of their own. Run directly as a job, such a command would lead the job's group already, and so
//! keep the terminal. Under `exec` it leaves that group, and the front makes up for it.

// Unlike rustix, nix takes the id 0 that a group from outside our pid namespace has.
use nix::{
    sys::signal::{Signal, killpg},
    unistd::{self, Pid},
};
use rustix::fs::{Mode, OFlags};

pub struct OwnGroup(Pid);

impl OwnGroup {
    pub fn of(command: rustix::process::Pid) -> Option<Self> {
        let command = Pid::from_raw(command.as_raw_pid());
        let has_left = unistd::getpgid(Some(command)) == Ok(command)
            && unistd::getsid(Some(command)) == unistd::getsid(None);
        has_left.then_some(Self(command))
    }

    /// For the front. Had it not led its group, the command would have left that anyway.
    pub fn in_place_of_ours(command: rustix::process::Pid) -> Option<Self> {
        Self::of(command).filter(|_| unistd::getpgrp() == unistd::getpid())
    }

    pub fn signal(&self, number: i32) {
        let _ = Signal::try_from(number).and_then(|signal| killpg(self.0, signal));
    }

    /// Puts it in the foreground, if that is where this process is, and says whether it did.
    pub fn take_terminal(&self) -> bool {
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        rustix::fs::open("/dev/tty", flags, Mode::empty()).is_ok_and(|terminal| {
            unistd::tcgetpgrp(&terminal) == Ok(unistd::getpgrp())
                && unistd::tcsetpgrp(&terminal, self.0).is_ok()
        })
    }
}

/// For the keeper, so that a signal to the whole job cannot take the guard from a descendant that has left it.
pub fn leave_the_callers() {
    // No shell controls the group of a session's leader, and the kernel keeps the terminal from
    // stopping such a group only while its members have no parent elsewhere in that session.
    let (group, us) = (unistd::getpgrp(), Pid::from_raw(0));
    if group.as_raw() != 0 && unistd::getsid(None) == Ok(group) {
        let _ = unistd::setsid();
    } else {
        let _ = unistd::setpgid(us, us);
    }
}
