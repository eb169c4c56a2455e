//! Opens a file on behalf of a caller, with no more rights than the caller has.
//!
//! A child process takes on the caller's ids, user namespace, capabilities and device cgroup, and
//! repeats each step of the path. It cannot take on a Landlock domain or another AppArmor or
//! SELinux label, so for such a caller nothing is opened.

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

use guard_common::matcher::identity::PathRoot;
use guard_linux::{
    child::{FdTable, in_child},
    thread::Thread,
};
use guard_resolve::{ResolvedFile, WalkStep};
use rustix::{
    fs::OFlags,
    io::{DupFlags, Errno, dup3},
    process::{DumpableBehavior, Gid, Uid, set_dumpable_behavior},
    thread::{self as creds, CapabilitySet, CapabilitySets, LinkNameSpaceType},
};

/// The child's exit status when it cannot act as the caller. No errno is this high.
const CANNOT_IMPERSONATE: u8 = u8::MAX;

/// What the kernel checks when a thread opens a file.
#[derive(PartialEq)]
pub struct Credentials {
    /// Real, effective, saved and filesystem ids.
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
        let groups = status.numbers("Groups").into_iter().map(Gid::from_raw);
        Ok(Self {
            uids: status.numbers("Uid"),
            gids: status.numbers("Gid"),
            groups: groups.collect(),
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

    /// Runs in the forked child, so it must not allocate.
    /// `ours` are the credentials that it has now.
    fn impersonate(&self, ours: &Self, user_namespace: Option<&File>) -> Result<(), Errno> {
        if (&self.uids, &self.gids, &self.groups) != (&ours.uids, &ours.gids, &ours.groups) {
            // Setting an effective id also sets the filesystem id, so the two must be equal.
            let (&[ruid, _, suid, uid], &[rgid, _, sgid, gid]) = (&self.uids[..], &self.gids[..])
            else {
                return Err(Errno::INVAL);
            };
            if (self.uids[1], self.gids[1]) != (uid, gid) {
                return Err(Errno::INVAL);
            }
            creds::set_keep_capabilities(true)?;
            creds::set_thread_groups(&self.groups)?;
            let [real, effective, saved] = [rgid, gid, sgid].map(Gid::from_raw);
            creds::set_thread_res_gid(real, effective, saved)?;
            let [real, effective, saved] = [ruid, uid, suid].map(Uid::from_raw);
            creds::set_thread_res_uid(real, effective, saved)?;
            creds::set_capabilities(None, ours.capabilities)?;
        }
        // The child shares the supervisor's descriptors, so the caller must not be able
        // to trace it.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        if let Some(namespace) = user_namespace {
            creds::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))?;
        }
        creds::set_capabilities(None, self.capabilities)
    }
}

/// The inner result is what the caller's own open would return.
/// An outer error means that we cannot find that out.
pub fn open(
    caller: Thread,
    ours: &Credentials,
    target: &ResolvedFile,
    steps: &[WalkStep],
    flags: OFlags,
) -> io::Result<Result<OwnedFd, Errno>> {
    let theirs = Credentials::of(caller)?;
    let last = steps.last().ok_or(Errno::INVAL)?;
    if theirs.security_label != ours.security_label || depends_on_other_namespace(caller, target) {
        return Err(Errno::PERM.into());
    }
    let cgroups = match target.path_in_filesystem() {
        None => foreign_device_cgroups(caller)?,
        Some(_) => Vec::new(),
    };
    // In `/proc` the supervisor has extra rights over itself and its descendants, so a
    // child must open.
    let is_in_proc = matches!(target.path_in_filesystem(), Some((PathRoot::Proc, _)))
        || steps.iter().any(|step| step.is_magic_link);
    if theirs == *ours
        && cgroups.is_empty()
        && !is_in_proc
        && !steps.iter().any(WalkStep::is_forbidden_symlink)
    {
        return Ok(last.open(flags));
    }

    let namespace = (!theirs.in_our_user_namespace)
        .then(|| File::open(caller.proc_dir().join("ns/user")))
        .transpose()?;
    // The child shares our descriptor table, and returns its file by overwriting this descriptor.
    let mut file = last.dir.try_clone()?;
    let become_and_open = || {
        let join = |procs| rustix::io::write(procs, b"0").is_ok();
        if !cgroups.iter().all(join)
            || theirs.impersonate(ours, namespace.as_ref()).is_err()
            || steps.iter().any(WalkStep::is_forbidden_symlink)
        {
            return CANNOT_IMPERSONATE;
        }
        let walked = (steps.iter()).try_for_each(|step| step.open(OFlags::PATH).map(drop));
        let opened = walked.and_then(|()| dup3(last.open(flags)?, &mut file, DupFlags::CLOEXEC));
        opened.map_or_else(|errno| errno.raw_os_error() as u8, |()| 0)
    };
    // SAFETY: the closure only makes system calls.
    match unsafe { in_child(FdTable::Shared, become_and_open) }? {
        0 => Ok(Ok(file)),
        CANNOT_IMPERSONATE => Err(Errno::PERM.into()),
        errno => Ok(Err(Errno::from_raw_os_error(errno.into()))),
    }
}

/// Some files depend on the opener's namespaces, so we would get a different one from the caller.
fn depends_on_other_namespace(caller: Thread, target: &ResolvedFile) -> bool {
    let namespaces: &[&str] = match target.path_in_filesystem() {
        Some((PathRoot::Proc, [top, ..])) if top == b"sys" || top == b"sysvipc" => {
            &["net", "ipc", "pid", "user"]
        }
        Some((PathRoot::CgroupFiles, _)) => &["cgroup"],
        _ => &[],
    };
    !namespaces.iter().all(|kind| caller.shares_namespace(kind))
}

/// Opens `cgroup.procs` in each of the caller's cgroups that can forbid devices and is not ours.
fn foreign_device_cgroups(caller: Thread) -> io::Result<Vec<File>> {
    let hierarchies: [(&str, &[&str]); 2] = [("", &["unified", ""]), ("devices", &["devices"])];
    let mut files = Vec::new();
    for (controller, mounts) in hierarchies {
        let ours = Thread(std::process::id()).cgroup(controller);
        let theirs = caller.cgroup(controller);
        let Some(cgroup) = theirs.filter(|it| Some(it) != ours.as_ref()) else {
            continue;
        };
        let relative = OsStr::from_bytes(cgroup.strip_prefix(b"/").unwrap_or(&cgroup));
        let mut mounts = mounts.iter().map(|it| Path::new("/sys/fs/cgroup").join(it));
        let mount = mounts.find(|mount| mount.join("cgroup.procs").exists());
        let dir = mount.ok_or(Errno::NOENT)?.join(relative);
        files.push(File::options().write(true).open(dir.join("cgroup.procs"))?);
    }
    Ok(files)
}
