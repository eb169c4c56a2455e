//! The kernel's seccomp_unotify(2) interface: install a filter, receive a notification, respond.

use std::{
    io,
    ops::Deref,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use guard_events::model::UnseenReason;
use guard_linux::thread::Thread;
use libc::{seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp, sock_filter};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    ioctl::{IntegerSetter, Opcode, Updater, ioctl, opcode},
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};

use crate::common::{CallRefusal, Syscall};

// The `SECCOMP_IOCTL_NOTIF_*` requests.
const RECV: Opcode = opcode::read_write::<seccomp_notif>(b'!', 0);
const SEND: Opcode = opcode::read_write::<seccomp_notif_resp>(b'!', 1);
const ID_VALID: Opcode = opcode::write::<u64>(b'!', 2);
const ADDFD: Opcode = opcode::write::<seccomp_notif_addfd>(b'!', 3);
const SET_FLAGS: Opcode = opcode::write::<u64>(b'!', 4);

pub struct SeccompListener(OwnedFd);

/// A system call whose thread is waiting for a response.
pub struct Notification<'a> {
    listener: &'a SeccompListener,
    id: u64,
    syscall: Syscall,
}

impl Deref for Notification<'_> {
    type Target = Syscall;

    fn deref(&self) -> &Syscall {
        &self.syscall
    }
}

#[derive(Clone, Copy)]
pub enum Response {
    /// The kernel carries out the call.
    Continue,
    Fail(i32),
    /// The call returns 0 without being carried out.
    Succeed,
    AlreadySent,
}

/// Why a notification could not be judged, and the path of its file if that is known.
pub struct UnseenCall(pub UnseenReason, pub Option<String>);

impl From<UnseenReason> for UnseenCall {
    fn from(reason: UnseenReason) -> Self {
        Self(reason, None)
    }
}

impl SeccompListener {
    /// Filters the calling thread, and every thread and process that it starts from now on.
    pub fn install(filter: &[sock_filter]) -> io::Result<Self> {
        let program = libc::sock_fprog {
            len: filter.len() as u16,
            filter: filter.as_ptr().cast_mut(),
        };
        // Without SPEC_ALLOW, older kernels slow a filtered process down with Spectre mitigations.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        let operation = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: the kernel copies the program, and returns a descriptor that nobody owns.
        let install_with = |flags: libc::c_ulong| unsafe {
            match libc::syscall(libc::SYS_seccomp, operation, flags, &raw const program) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(Self(OwnedFd::from_raw_fd(fd as i32))),
            }
        };
        let install = || match install_with(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => install_with(flags),
            installed => installed,
        };
        match install() {
            Err(error) if error.raw_os_error() == Some(libc::EACCES) => {
                rustix::thread::set_no_new_privs(true)?;
                install()
            }
            installed => installed,
        }
    }

    /// Whether a caller and the supervisor wake each other on the same CPU. From Linux 6.6.
    pub fn set_sync_wake_up(&self, is_on: bool) {
        // SAFETY: this request takes its one flag as the argument itself.
        let _ = unsafe { ioctl(&self.0, IntegerSetter::<SET_FLAGS>::new_usize(is_on.into())) };
    }

    /// Linux 5.14 added `SECCOMP_ADDFD_FLAG_SEND`. An older kernel rejects the flag with `EINVAL`
    /// before it finds that there is no such notification.
    pub fn can_respond_with_fd(&self) -> bool {
        self.add_fd(0, 0, None, false) != Err(Errno::INVAL)
    }

    /// Waits for a notification. `None` once no thread has the filter.
    pub fn receive(&self) -> Option<Notification<'_>> {
        loop {
            // SAFETY: it is plain integers, and the kernel requires zeros.
            let mut received: seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: the argument has the type that the opcode was made from.
            if unsafe { ioctl(&self.0, Updater::<RECV, _>::new(&mut received)) }.is_ok() {
                let (thread, data) = (Thread(received.pid), received.data);
                return Some(Notification {
                    listener: self,
                    id: received.id,
                    // The filter intercepts only calls that this knows.
                    syscall: Syscall::new(thread, data.arch, data.nr as u32, data.args)?,
                });
            }
            // Either a signal interrupted the caller first, or the last filtered thread has ended.
            let mut polled = [PollFd::new(&self.0, PollFlags::empty())];
            if poll(&mut polled, Some(&Timespec::default())).is_ok()
                && polled[0].revents().contains(PollFlags::HUP)
            {
                return None;
            }
        }
    }

    fn add_fd(&self, id: u64, file: u32, fd: Option<u32>, is_cloexec: bool) -> Result<(), Errno> {
        let set_fd = fd.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD);
        let mut request = seccomp_notif_addfd {
            id,
            flags: (libc::SECCOMP_ADDFD_FLAG_SEND | set_fd) as u32,
            srcfd: file,
            newfd: fd.unwrap_or(0),
            newfd_flags: if is_cloexec { libc::O_CLOEXEC } else { 0 } as u32,
        };
        // SAFETY: the argument has the type that the opcode was made from.
        unsafe { ioctl(&self.0, Updater::<ADDFD, _>::new(&mut request)) }
    }
}

impl Notification<'_> {
    /// Whether the caller is still waiting, which shows that its thread id has not been reused.
    pub fn is_valid(&self) -> bool {
        let mut id = self.id;
        // SAFETY: the argument has the type that the opcode was made from.
        unsafe { ioctl(&self.listener.0, Updater::<ID_VALID, _>::new(&mut id)) }.is_ok()
    }

    /// Returns false if a signal interrupted the call first. The call may then be restarted.
    pub fn respond(&self, response: Response) -> bool {
        let (error, flags) = match response {
            Response::Continue => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Response::Fail(errno) => (-errno, 0),
            Response::Succeed => (0, 0),
            Response::AlreadySent => return true,
        };
        let mut response = seccomp_notif_resp {
            id: self.id,
            val: 0,
            error,
            flags,
        };
        // SAFETY: the argument has the type that the opcode was made from.
        unsafe { ioctl(&self.listener.0, Updater::<SEND, _>::new(&mut response)) }.is_ok()
    }

    /// Makes the call return a new descriptor for `file`: `fd`, or else the lowest that is free.
    pub fn respond_with_fd(
        &self,
        file: BorrowedFd,
        fd: Option<u32>,
        is_cloexec: bool,
    ) -> Result<Response, Errno> {
        match (self.listener).add_fd(self.id, file.as_raw_fd() as u32, fd, is_cloexec) {
            Ok(()) | Err(Errno::NOENT | Errno::SRCH) => Ok(Response::AlreadySent),
            Err(errno) => Err(errno),
        }
    }

    /// Kills the calling process if the rule says so, and returns the response that fails the call.
    pub fn refuse(&self, refusal: &CallRefusal) -> Response {
        if refusal.kills
            && let Some(pid) = (self.thread.tgid().ok()).and_then(|it| Pid::from_raw(it as i32))
            && let Ok(pidfd) = pidfd_open(pid, PidfdFlags::empty())
            // Checked once the pidfd is open, so that the pidfd cannot be of a reused pid.
            && self.is_valid()
        {
            let _ = pidfd_send_signal(pidfd, Signal::KILL);
        }
        Response::Fail(refusal.errno)
    }
}
