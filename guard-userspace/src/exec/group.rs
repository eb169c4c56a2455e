//! Process groups, for a command that makes one of its own, as shells and `timeout` do.
//!
//! Run directly as a job, such a command would already lead the job's group, and so keep the
//! terminal. Under `exec` it leaves the proxy's group, so the proxy hands it the terminal and
//! forwards the terminal's signals.

// nix, unlike rustix, accepts the id 0 that a group from outside our pid namespace has.
use nix::{
    sys::signal::{Signal, killpg},
    unistd::{self, Pid},
};
use rustix::fs::{Mode, OFlags};

pub struct CommandGroup(Pid);

impl CommandGroup {
    /// `None` unless the command leads a group of its own, in our session.
    pub fn of(command: rustix::process::Pid) -> Option<Self> {
        let command = Pid::from_raw(command.as_raw_pid());
        let has_left = unistd::getpgid(Some(command)) == Ok(command)
            && unistd::getsid(Some(command)) == unistd::getsid(None);
        has_left.then_some(Self(command))
    }

    /// The same, but only if the proxy leads its group. Otherwise the command would have left that
    /// group without `exec` too.
    pub fn replacing_ours(command: rustix::process::Pid) -> Option<Self> {
        Self::of(command).filter(|_| unistd::getpgrp() == unistd::getpid())
    }

    pub fn signal(&self, number: i32) {
        let _ = Signal::try_from(number).and_then(|signal| killpg(self.0, signal));
    }

    /// Puts the group in the foreground if this process is there now, and returns whether it did.
    pub fn take_terminal(&self) -> bool {
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        rustix::fs::open("/dev/tty", flags, Mode::empty()).is_ok_and(|terminal| {
            unistd::tcgetpgrp(&terminal) == Ok(unistd::getpgrp())
                && unistd::tcsetpgrp(&terminal, self.0).is_ok()
        })
    }
}

/// Moves the keeper out of the caller's group. Otherwise a signal to the whole job would kill it,
/// and unguard any descendant that has left the job.
pub fn leave_callers_group() {
    // The group of a session's leader is orphaned: no shell controls it, so the kernel does not let
    // the terminal stop it. That holds only while no member has a parent in another group of the
    // session. So here the keeper must leave the session too.
    let (group, us) = (unistd::getpgrp(), Pid::from_raw(0));
    if group.as_raw() != 0 && unistd::getsid(None) == Ok(group) {
        let _ = unistd::setsid();
    } else {
        let _ = unistd::setpgid(us, us);
    }
}
