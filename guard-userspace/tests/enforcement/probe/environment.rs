//! Changes that a probe makes to itself and to its own view of the machine.

use std::{ffi::CString, fs, io};

use rustix::{
    fs::{CWD, FileType, Mode, makedev, mknodat},
    mount::{self, MountFlags, MountPropagationFlags},
    process::{DumpableBehavior, Gid, Uid, getegid, geteuid, set_dumpable_behavior},
    stdio, thread,
};

/// Turns a negative result of a C function into the error in `errno`.
pub fn checked(result: impl Into<i64>) -> io::Result<i64> {
    Some(result.into())
        .filter(|&result| result >= 0)
        .ok_or_else(io::Error::last_os_error)
}

pub fn unshare(namespaces: i32) -> io::Result<()> {
    // An ordinary user can make the other kinds as the root of a user namespace.
    let (uid, gid) = (geteuid(), getegid());
    if !uid.is_root() && namespaces != libc::CLONE_NEWUSER {
        unshare(libc::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("0 {} 1", uid.as_raw()))?;
        fs::write("/proc/self/gid_map", format!("0 {} 1", gid.as_raw()))?;
    }
    // SAFETY: callers name only namespaces, so no descriptor changes its meaning.
    checked(unsafe { libc::unshare(namespaces) }).map(drop)
}

fn keep_mounts_private() -> io::Result<()> {
    unshare(libc::CLONE_NEWNS)?;
    Ok(mount::mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )?)
}

pub fn mount(kind: &str, on: &str) -> io::Result<()> {
    keep_mounts_private()?;
    Ok(mount::mount(kind, on, kind, MountFlags::empty(), None)?)
}

pub fn bind(from: &str, on: &str) -> io::Result<()> {
    keep_mounts_private()?;
    Ok(mount::mount_bind(from, on)?)
}

pub fn chroot(path: &str) -> io::Result<()> {
    keep_mounts_private()?;
    Ok(rustix::process::chroot(path)?)
}

pub fn make_device(path: &str, major: u32, minor: u32) -> io::Result<()> {
    Ok(mknodat(
        CWD,
        path,
        FileType::CharacterDevice,
        Mode::RUSR,
        makedev(major, minor),
    )?)
}

pub fn set_user(id: u32) -> io::Result<()> {
    thread::set_thread_groups(&[])?;
    thread::set_thread_gid(Gid::from_raw(id))?;
    thread::set_thread_uid(Uid::from_raw(id))?;
    // As it would be after `exec`.
    Ok(set_dumpable_behavior(DumpableBehavior::Dumpable)?)
}

pub fn set_name(name: Vec<u8>) -> io::Result<()> {
    Ok(thread::set_name(&CString::new(name)?)?)
}

pub fn ignore_sigterm() -> io::Result<()> {
    // SAFETY: ignoring a signal installs no handler.
    checked(unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) } as i64).map(drop)
}

pub fn take_terminal() -> io::Result<()> {
    rustix::process::ioctl_tiocsctty(stdio::stdout())?;
    Ok(stdio::dup2_stderr(stdio::stdout())?)
}
