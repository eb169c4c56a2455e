//! The kernel's interface: install a filter, receive a stopped call, and answer it.

use std::{
    io,
    ops::Deref,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use guard_linux::thread::Thread;
use libc::{seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp, sock_filter};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    ioctl::{IntegerSetter, Opcode, ioctl, opcode},
};

use crate::common::Syscall;

const RECEIVE: Opcode = opcode::read_write::<seccomp_notif>(b'!', 0);
const SEND: Opcode = opcode::read_write::<seccomp_notif_resp>(b'!', 1);
const IS_WAITING: Opcode = opcode::write::<u64>(b'!', 2);
const ADD_DESCRIPTOR: Opcode = opcode::write::<seccomp_notif_addfd>(b'!', 3);
const SET_FLAGS: Opcode = opcode::write::<u64>(b'!', 4);

pub struct Listener(OwnedFd);

/// A call whose thread waits for an answer.
pub struct Trap<'a> {
    listener: &'a Listener,
    id: u64,
    syscall: Syscall,
}

impl Deref for Trap<'_> {
    type Target = Syscall;

    fn deref(&self) -> &Syscall {
        &self.syscall
    }
}

#[derive(Clone, Copy)]
pub enum Answer {
    /// The kernel carries the call out.
    Proceed,
    Fail(i32),
    Succeed,
    /// It has had its answer.
    Given,
}

impl Listener {
    /// Filters the calling thread, and all that it goes on to start.
    pub fn install(filter: &[sock_filter]) -> io::Result<Self> {
        let program = libc::sock_fprog {
            len: filter.len() as u16,
            filter: filter.as_ptr().cast_mut(),
        };
        let install = |optional: libc::c_ulong| {
            // Without SPEC_ALLOW, older kernels slow a filtered process down.
            let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
                | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW
                | optional;
            // SAFETY: the kernel copies the program, and returns a descriptor that nobody owns.
            unsafe {
                match libc::syscall(
                    libc::SYS_seccomp,
                    libc::SECCOMP_SET_MODE_FILTER,
                    flags,
                    &raw const program,
                ) {
                    -1 => Err(io::Error::last_os_error()),
                    number => Ok(OwnedFd::from_raw_fd(number as i32)),
                }
            }
        };
        let install = || match install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => install(0),
            installed => installed,
        };
        let listener = match install() {
            Err(error) if error.raw_os_error() == Some(libc::EACCES) => {
                rustix::thread::set_no_new_privs(true)?;
                install()?
            }
            installed => installed?,
        };
        Ok(Self(listener))
    }

    /// Whether the CPU passes straight from a caller to the supervisor and back. From Linux 6.6.
    pub fn set_wakes_in_place(&self, in_place: bool) {
        // SAFETY: this request takes its one flag as the argument itself.
        let _ = unsafe {
            ioctl(
                &self.0,
                IntegerSetter::<SET_FLAGS>::new_usize(in_place.into()),
            )
        };
    }

    /// From Linux 5.14. Asked about no call, an older kernel objects to the flag instead.
    pub fn can_answer_with_files(&self) -> bool {
        let flags = libc::SECCOMP_ADDFD_FLAG_SEND as u32;
        let mut addition = seccomp_notif_addfd {
            id: 0,
            flags,
            srcfd: 0,
            newfd: 0,
            newfd_flags: 0,
        };
        // SAFETY: that is the request's type.
        unsafe { self.request(ADD_DESCRIPTOR, &mut addition) != Err(Errno::INVAL) }
    }

    /// Waits for a call. `None` once no thread has the filter.
    pub fn receive(&self) -> Option<Trap<'_>> {
        loop {
            // SAFETY: it is plain integers, and the kernel insists on zeros.
            let mut received: seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: that is the request's type.
            if unsafe { self.request(RECEIVE, &mut received) }.is_err() {
                // Either the caller was interrupted first, or it was the last.
                if self.is_deserted() {
                    return None;
                }
                continue;
            }
            let (thread, data) = (Thread(received.pid), received.data);
            return Some(Trap {
                listener: self,
                id: received.id,
                // The filter stops no other call.
                syscall: Syscall::new(thread, data.arch, data.nr as u32, data.args)?,
            });
        }
    }

    fn is_deserted(&self) -> bool {
        let mut polled = [PollFd::new(&self.0, PollFlags::empty())];
        poll(&mut polled, Some(&Timespec::default())).is_ok()
            && polled[0].revents().contains(PollFlags::HUP)
    }

    /// # Safety
    /// `T` must be the type that `opcode` was made from.
    unsafe fn request<T>(&self, opcode: Opcode, argument: &mut T) -> Result<(), Errno> {
        // SAFETY: the kernel touches only the argument, whose type the caller vouches for.
        match unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                opcode as _,
                std::ptr::from_mut(argument),
            )
        } {
            -1 => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
            _ => Ok(()),
        }
    }
}

impl Trap<'_> {
    /// Whether its thread is still waiting, and so its id has not passed to another.
    pub fn is_waiting(&self) -> bool {
        // SAFETY: that is the request's type.
        unsafe { self.listener.request(IS_WAITING, &mut { self.id }) }.is_ok()
    }

    /// False if the call was interrupted first. It may then be made again.
    pub fn answer(&self, answer: Answer) -> bool {
        let (error, flags) = match answer {
            Answer::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Fail(errno) => (-errno, 0),
            Answer::Succeed => (0, 0),
            Answer::Given => return true,
        };
        let mut response = seccomp_notif_resp {
            id: self.id,
            val: 0,
            error,
            flags,
        };
        // SAFETY: that is the request's type.
        unsafe { self.listener.request(SEND, &mut response) }.is_ok()
    }

    /// Answers with a new descriptor for `file`, at `number` or else the lowest that is free.
    pub fn answer_with(
        &self,
        file: BorrowedFd,
        number: Option<u32>,
        closes_on_exec: bool,
    ) -> Result<Answer, Errno> {
        let placed = number.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD);
        let mut addition = seccomp_notif_addfd {
            id: self.id,
            flags: (libc::SECCOMP_ADDFD_FLAG_SEND | placed) as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: number.unwrap_or(0),
            newfd_flags: if closes_on_exec {
                libc::O_CLOEXEC as u32
            } else {
                0
            },
        };
        // SAFETY: that is the request's type.
        match unsafe { self.listener.request(ADD_DESCRIPTOR, &mut addition) } {
            Ok(()) | Err(Errno::NOENT | Errno::SRCH) => Ok(Answer::Given),
            Err(errno) => Err(errno),
        }
    }
}
