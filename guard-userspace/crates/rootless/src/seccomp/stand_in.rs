//! Opens a file for a caller, with no more right to it than the caller has.
//!
//! A child process takes on the caller's ids, user namespace, capabilities and
//! device cgroup, and retraces each step of the path. What it cannot take on, a
//! Landlock domain or another security label, means that nothing is opened.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use guard_common::matcher::identity::Root;
use guard_linux::{
    child::{Descriptors, in_child},
    thread::Thread,
};
use guard_resolve::{Step, Target};
use rustix::{
    fs::OFlags,
    io::{DupFlags, Errno},
    process::{DumpableBehavior, Gid, Uid, set_dumpable_behavior},
    thread::{self as creds, CapabilitySet, CapabilitySets, LinkNameSpaceType},
};

/// The child's status when it cannot speak for the caller. No errno is this high.
const UNLIKE: u8 = u8::MAX;

/// What the kernel goes by when a thread opens a file.
#[derive(PartialEq)]
pub struct Credentials {
    /// Real, effective, saved, and for files.
    uids: Vec<u32>,
    gids: Vec<u32>,
    groups: Vec<Gid>,
    capabilities: CapabilitySets,
    security_label: Option<Vec<u8>>,
    in_our_user_namespace: bool,
}

impl Credentials {
    pub fn of(thread: Thread) -> io::Result<Self> {
        let status = thread.status()?;
        let set = |name| {
            let bits = u64::from_str_radix(status.all(name).next().unwrap_or_default().trim(), 16);
            bits.map(CapabilitySet::from_bits_retain)
                .map_err(io::Error::other)
        };
        Ok(Self {
            uids: status.numbers("Uid"),
            gids: status.numbers("Gid"),
            groups: status
                .numbers("Groups")
                .into_iter()
                .map(Gid::from_raw)
                .collect(),
            capabilities: CapabilitySets {
                effective: set("CapEff")?,
                permitted: set("CapPrm")?,
                inheritable: CapabilitySet::empty(),
            },
            security_label: thread.read("attr/current").ok(),
            in_our_user_namespace: thread.shares_namespace("user"),
        })
    }

    /// Whether these may reach a file that `ours` cannot.
    pub fn may_exceed(&self, ours: &Self) -> bool {
        self != ours && (self.uids != ours.uids || !self.capabilities.effective.is_empty())
    }

    /// Only system calls, for the child. `ours` are what it has now.
    fn assume(&self, ours: &Self, user_namespace: Option<&File>) -> Result<(), Errno> {
        if (&self.uids, &self.gids, &self.groups) != (&ours.uids, &ours.gids, &ours.groups) {
            // Setting an effective id also sets the one for files.
            let (&[ruid, _, suid, uid], &[rgid, _, sgid, gid]) = (&self.uids[..], &self.gids[..])
            else {
                return Err(Errno::INVAL);
            };
            if (self.uids[1], self.gids[1]) != (uid, gid) {
                return Err(Errno::INVAL);
            }
            creds::set_keep_capabilities(true)?;
            creds::set_thread_groups(&self.groups)?;
            creds::set_thread_res_gid(
                Gid::from_raw(rgid),
                Gid::from_raw(gid),
                Gid::from_raw(sgid),
            )?;
            creds::set_thread_res_uid(
                Uid::from_raw(ruid),
                Uid::from_raw(uid),
                Uid::from_raw(suid),
            )?;
            creds::set_capabilities(None, ours.capabilities)?;
        }
        // It shares the supervisor's descriptors, so the caller must not be able to trace it.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        if let Some(namespace) = user_namespace {
            creds::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))?;
        }
        creds::set_capabilities(None, self.capabilities)
    }
}

/// The outer error means that there is no telling what the caller would get.
pub fn open(
    caller: Thread,
    ours: &Credentials,
    target: &Target,
    steps: &[Step],
    flags: OFlags,
) -> io::Result<Result<OwnedFd, Errno>> {
    let theirs = Credentials::of(caller)?;
    let (last, _) = steps.split_last().ok_or(Errno::INVAL)?;
    if theirs.security_label != ours.security_label || means_another_file_to(caller, target) {
        return Err(Errno::PERM.into());
    }
    let cgroups = if target.place().is_none() {
        foreign_device_cgroups(caller)?
    } else {
        Vec::new()
    };
    // In `/proc`, the supervisor may do more than its equal: with its own files and its descendants'.
    let is_in_proc =
        matches!(target.place(), Some((Root::Proc, _))) || steps.iter().any(|step| step.is_jump);
    if theirs == *ours && cgroups.is_empty() && !is_in_proc && !steps.iter().any(Step::is_barred) {
        return Ok(last.open(flags));
    }

    let namespace = (!theirs.in_our_user_namespace)
        .then(|| File::open(caller.folder().join("ns/user")))
        .transpose()?;
    let mut file = last.folder.try_clone()?;
    let become_and_open = || {
        let joined = cgroups
            .iter()
            .try_for_each(|members| rustix::io::write(members, b"0").map(drop));
        if joined
            .and_then(|()| theirs.assume(ours, namespace.as_ref()))
            .is_err()
        {
            return UNLIKE;
        }
        if steps.iter().any(Step::is_barred) {
            return UNLIKE;
        }
        let retraced = steps
            .iter()
            .try_for_each(|step| step.open(OFlags::PATH).map(drop));
        let opened = retraced
            .and_then(|()| rustix::io::dup3(last.open(flags)?, &mut file, DupFlags::CLOEXEC));
        opened.map_or_else(|errno| errno.raw_os_error() as u8, |()| 0)
    };
    // SAFETY: the closure only makes system calls.
    match unsafe { in_child(Descriptors::Shared, become_and_open) }? {
        0 => Ok(Ok(file)),
        UNLIKE => Err(Errno::PERM.into()),
        errno => Ok(Err(Errno::from_raw_os_error(errno.into()))),
    }
}

/// Some files are looked up or opened in the namespaces of whoever asks.
fn means_another_file_to(caller: Thread, target: &Target) -> bool {
    let namespaces: &[&str] = match target.place() {
        Some((Root::Proc, [top, ..])) if top == b"sys" || top == b"sysvipc" => {
            &["net", "ipc", "pid", "user"]
        }
        Some((Root::CgroupFiles, _)) => &["cgroup"],
        _ => &[],
    };
    !namespaces.iter().all(|kind| caller.shares_namespace(kind))
}

/// The `cgroup.procs` of those of the caller's cgroups that can bar devices, and that we are not in.
fn foreign_device_cgroups(caller: Thread) -> io::Result<Vec<File>> {
    let hierarchies: [(&str, &[&str]); 2] = [("", &["unified", ""]), ("devices", &["devices"])];
    let mut files = Vec::new();
    for (controller, mounts) in hierarchies {
        let ours = Thread(std::process::id()).cgroup(controller);
        let Some(cgroup) = caller
            .cgroup(controller)
            .filter(|theirs| Some(theirs) != ours.as_ref())
        else {
            continue;
        };
        let inside = Path::new(OsStr::from_bytes(
            cgroup.strip_prefix(b"/").unwrap_or(&cgroup),
        ));
        let mut mounts = mounts
            .iter()
            .map(|mount| Path::new("/sys/fs/cgroup").join(mount));
        let mount = mounts
            .find(|mount| mount.join("cgroup.procs").exists())
            .ok_or(Errno::NOENT)?;
        files.push(
            File::options()
                .write(true)
                .open(mount.join(inside).join("cgroup.procs"))?,
        );
    }
    Ok(files)
}
