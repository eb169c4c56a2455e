//! What `--persist` leaves in the kernel:
//!
//! ```text
//! /sys/fs/bpf/readguard/<state folder's hash>/v1/maps/<map>
//!                                               /links-<instance>/<function>
//! ```

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::{ffi::OsStrExt, fs::DirBuilderExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use aya::maps::MapInfo;
use guard_common::names::NameHash;
use procfs::process::{MountInfo, MountOptFields, Process};

use super::{format::VERSION, maps::MapSet};
use crate::error::Failure;

const BPFFS: &str = "/sys/fs/bpf";
/// The inode of the first pid namespace, which the kernel fixes.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

/// The pins of one state folder. They need not exist.
pub struct Pins {
    root: PathBuf,
}

impl Pins {
    pub fn of(state_dir: &Path) -> Self {
        let state_dir = resolve(state_dir);
        let name = format!("{:016x}", NameHash::of(state_dir.as_os_str().as_bytes()).0);
        Self {
            root: Path::new(BPFFS).join("readguard").join(name),
        }
    }

    pub fn exist(&self) -> bool {
        self.root.exists()
    }

    /// Keeps other guards off these pins, if there are any or `create` is set. The
    /// state folder's lock is not enough: each container may have a folder of that name.
    pub(super) fn lock(&self, create: bool) -> Result<Option<File>> {
        if create {
            make_folder(&self.root)?;
        }
        let Ok(folder) = File::open(&self.root) else {
            return Ok(None);
        };
        match folder.try_lock() {
            Ok(()) => Ok(Some(folder)),
            Err(TryLockError::Error(error)) => Err(error).context("cannot lock the pins"),
            Err(TryLockError::WouldBlock) => Err(Failure::new(
                "guard.running",
                "a guard whose state folder has the same path is running, perhaps in a container",
                "stop it first, or use another `--state-dir`",
            )
            .into()),
        }
    }

    /// The folder of pinned maps, if an earlier guard left one.
    pub(super) fn maps(&self) -> Result<Option<PathBuf>, Failure> {
        if let Some(other) = entries(&self.root).find(|path| !path.ends_with(VERSION)) {
            return Err(Failure::new(
                "persist.unknown-version",
                format_args!(
                    "{} was pinned by a newer readguard, and still enforces",
                    other.display()
                ),
                "run that version, or give up its tags and budgets with `readguard unload`",
            ));
        }
        Ok(Some(self.root.join(VERSION).join("maps")).filter(|maps| maps.exists()))
    }

    /// Pins all the maps or none, wherever this process is killed.
    pub(super) fn pin_maps(&self, maps: &MapSet) -> Result<()> {
        let staged = self.fresh_folder("staged")?;
        maps.pin(&staged)?;
        Ok(fs::rename(&staged, staged.with_file_name("maps"))?)
    }

    pub(super) fn folder_for_links(&self, instance: u32) -> Result<PathBuf> {
        self.fresh_folder(&format!("links-{instance}"))
    }

    /// Detaches the programs of every instance but one.
    pub(super) fn keep_only(&self, instance: u64) -> Result<()> {
        let kept = format!("links-{instance}");
        entries(&self.root.join(VERSION))
            .filter(|folder| !folder.ends_with("maps") && !folder.ends_with(&kept))
            .try_for_each(|folder| Ok(fs::remove_dir_all(folder)?))
    }

    /// Removes every pin, of any version.
    pub fn remove(&self) -> Result<()> {
        match fs::remove_dir_all(&self.root) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => removed.with_context(|| format!("cannot remove {}", self.root.display()))?,
        }
        // This fails, rightly, while another state folder has pins.
        let _ = self.root.parent().map(fs::remove_dir);
        Ok(())
    }

    /// Removes every pin, and waits for the kernel to free what they held.
    pub fn unload(&self) -> Result<()> {
        let _lock = self.lock(false)?;
        let maps = entries(&self.root).flat_map(|version| entries(&version.join("maps")));
        let ids: Vec<u32> = maps
            .filter_map(|map| MapInfo::from_pin(map).ok())
            .map(|map| map.id())
            .collect();
        self.remove()?;
        let deadline = Instant::now() + RELEASE_TIMEOUT;
        while ids.iter().any(|&id| MapInfo::from_id(id).is_ok()) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    fn fresh_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.root.join(VERSION).join(name);
        let _ = fs::remove_dir_all(&folder);
        make_folder(&folder)?;
        Ok(folder)
    }
}

fn make_folder(folder: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.with_context(|| format!("cannot create {}", folder.display()))
}

/// The folder's real path, also once it has been deleted.
fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    path.canonicalize()
        .unwrap_or_else(|_| match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => resolve(parent).join(name),
            _ => path.clone(),
        })
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// Refuses a BPF filesystem that would go away with this process's container,
/// and take enforcement with it.
pub(super) fn check_durable() -> Result<(), Failure> {
    let mounts = |process: procfs::ProcResult<Process>| -> Vec<MountInfo> {
        process
            .and_then(|process| process.mountinfo())
            .map(|mounts| mounts.0)
            .unwrap_or_default()
    };
    let on_top = mounts(Process::myself())
        .into_iter()
        .rfind(|mount| mount.mount_point == Path::new(BPFFS));
    let Some(ours) = on_top.filter(|mount| mount.fs_type == "bpf") else {
        return Err(Failure::new(
            "persist.no-bpffs",
            format_args!("`--persist` needs a BPF filesystem at {BPFFS}"),
            format_args!(
                "run `mount -t bpf bpf {BPFFS}` on the host, and bind that into the guard's container"
            ),
        ));
    };
    let init_is_the_hosts =
        fs::read_link("/proc/self/ns/pid").is_ok_and(|link| link == Path::new(HOST_PID_NAMESPACE));
    // A pid 1 that shares our very mount may be only this container's.
    let outlives_us = |mount: &MountInfo| {
        mount.majmin == ours.majmin && (init_is_the_hosts || mount.mnt_id != ours.mnt_id)
    };
    let propagated = ours
        .opt_fields
        .iter()
        .any(|field| matches!(field, MountOptFields::Master(_)));
    if propagated || mounts(Process::new(1)).iter().any(outlives_us) {
        return Ok(());
    }
    Err(Failure::new(
        "persist.volatile-bpffs",
        format_args!(
            "the BPF filesystem at {BPFFS} is not the host's, so enforcement would end with this container"
        ),
        format_args!(
            "bind the host's {BPFFS} into the container, and share the host's pid namespace"
        ),
    ))
}
