//! What `--persist` leaves in the kernel:
//!
//! ```text
//! /sys/fs/bpf/readguard/<state dir's hash>/v2/maps/<map>
//!                                            /links-<instance>/<function>
//! ```

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    os::{
        fd::BorrowedFd,
        unix::{ffi::OsStrExt, fs::DirBuilderExt},
    },
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use aya::maps::MapInfo;
use guard_common::{abi::control::Control, matcher::keys::NameHash};
use guard_control::state_dir;
use guard_error::Failure;
use guard_linux::file;

use crate::{
    bpffs,
    format::{VERSION, v1},
    maps,
    maps::{Controls, MapSet},
    syscall,
};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

/// The pins of one state directory. They need not exist.
pub struct Pins {
    root: PathBuf,
    /// Held by the guard that uses the pins.
    lock: Option<File>,
}

/// The directory of maps that an earlier guard left.
pub(super) struct PinnedMaps {
    pub maps: PathBuf,
    pub is_v1: bool,
}

/// Identifies a state directory, whether or not it exists.
pub(super) fn state_dir_hash(state_dir: &Path) -> u64 {
    NameHash::of(resolve(state_dir).as_os_str().as_bytes()).0
}

impl Pins {
    pub fn of(state_dir: &Path) -> Self {
        Self {
            root: Path::new(bpffs::BPFFS)
                .join(format!("readguard/{:016x}", state_dir_hash(state_dir))),
            lock: None,
        }
    }

    pub fn exist(&self) -> bool {
        self.root.exists()
    }

    /// Keeps other guards off these pins, if there are any. The state directory's lock is not
    /// enough, since each container may have its own directory of that name.
    pub(super) fn lock(&mut self) -> Result<()> {
        if self
            .lock
            .as_ref()
            .is_some_and(|lock| file::is_at(lock, &self.root))
        {
            return Ok(());
        }
        let Ok(dir) = File::open(&self.root) else {
            return Ok(());
        };
        match dir.try_lock() {
            Ok(()) => self.lock = Some(dir),
            Err(TryLockError::Error(error)) => return Err(error).context("cannot lock the pins"),
            Err(TryLockError::WouldBlock) => {
                return Err(state_dir::already_running("a guard whose state directory has the same path is running, perhaps in a container").into());
            }
        }
        Ok(())
    }

    /// If both formats are there, an upgrade did not finish, and format 1 is still the one in
    /// force.
    pub(super) fn earlier(&self) -> Result<Option<PinnedMaps>, Failure> {
        let known = [v1::VERSION, VERSION];
        if let Some(other) =
            entries(&self.root).find(|path| !known.iter().any(|it| path.ends_with(it)))
        {
            return Err(Failure::new(
                "persist.unknown-version",
                format_args!(
                    "{} was pinned by a newer readguard, and still enforces",
                    other.display()
                ),
                "run that version, or give up its tags and budgets with `readguard unload`",
            ));
        }
        Ok(known.into_iter().find_map(|version| {
            let (maps, is_v1) = (self.root.join(version).join("maps"), version == v1::VERSION);
            maps.exists().then_some(PinnedMaps { maps, is_v1 })
        }))
    }

    /// Pins the maps that are not pinned, and returns whether there were any. The first time, that
    /// is all of them or none, wherever this process is killed.
    pub(super) fn pin_maps(&mut self, maps: &MapSet) -> Result<bool> {
        let dir = self.root.join(VERSION).join("maps");
        if !dir.exists() {
            bpffs::check_durable()?;
            make_dir(&self.root)?;
        }
        self.lock()?;
        if dir.exists() {
            return pin_missing(&dir, maps.all());
        }
        let staged = dir.with_file_name("staged");
        remove_tree(&staged)?;
        pin_missing(&staged, maps.all())?;
        fs::rename(staged, dir)?;
        Ok(true)
    }

    pub(super) fn links_of(&self, instance: u64) -> PathBuf {
        self.root.join(VERSION).join(format!("links-{instance}"))
    }

    /// Every directory on the way to an instance's pins.
    pub(super) fn dirs(&self, instance: u64) -> Vec<PathBuf> {
        let links = self.links_of(instance);
        let dirs = links.ancestors().take(4).map(Path::to_owned);
        dirs.chain([links.with_file_name("maps")]).collect()
    }

    /// Detaches the programs of every instance of this version but one.
    pub(super) fn keep_only(&self, instance: u64) -> Result<()> {
        let kept = self.links_of(instance);
        entries(&self.root.join(VERSION))
            .filter(|dir| !dir.ends_with("maps") && *dir != kept)
            .try_for_each(|dir| remove_tree(&dir))
    }

    /// Removes the pins of any guard that died before it took over from the `earlier` one.
    pub(super) fn remove_unfinished(&self, earlier: Option<&PinnedMaps>) -> Result<()> {
        match earlier {
            Some(PinnedMaps { maps, is_v1: false }) => {
                let controls: Controls = maps::view_pinned(&maps.join("CONTROL"))?;
                self.keep_only(controls.get(Control::CountingInstance)?)
            }
            _ => remove_tree(&self.root.join(VERSION)),
        }
    }

    /// Makes this format the only one, in one step. [`keep_only`](Self::keep_only) then frees the
    /// old.
    pub(super) fn finish_upgrade(&self) -> Result<()> {
        let (old, retired) = (
            self.root.join(v1::VERSION),
            self.root.join(VERSION).join("retired"),
        );
        file::ignore_not_found(fs::rename(old, retired))
            .context("cannot retire the pins of version 1")
    }

    /// Removes every pin, of any version.
    pub fn remove(&self) -> Result<()> {
        remove_tree(&self.root)?;
        // This fails, as it should, while another state directory has pins.
        let _ = self.root.parent().map(fs::remove_dir);
        Ok(())
    }

    /// Removes every pin, and waits for the kernel to free what they held.
    pub fn unload(mut self) -> Result<()> {
        self.lock()?;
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
}

/// Pins each object that is not in the directory, and returns whether there was any.
pub(super) fn pin_missing<'a>(
    dir: &Path,
    objects: impl Iterator<Item = (&'a str, BorrowedFd<'a>)>,
) -> Result<bool> {
    let mut has_pinned = false;
    for (name, object) in objects.filter(|(name, _)| !dir.join(name).exists()) {
        make_dir(dir)?;
        syscall::pin(object, &dir.join(name)).with_context(|| format!("cannot pin {name}"))?;
        has_pinned = true;
    }
    Ok(has_pinned)
}

fn remove_tree(dir: &Path) -> Result<()> {
    file::ignore_not_found(fs::remove_dir_all(dir))
        .with_context(|| format!("cannot remove {}", dir.display()))
}

fn make_dir(dir: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    created.with_context(|| format!("cannot create {}", dir.display()))
}

/// The directory's real path, even after it has been deleted.
fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    path.canonicalize()
        .unwrap_or_else(|_| match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => resolve(parent).join(name),
            _ => path.clone(),
        })
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}
