//! What `--persist` leaves in the kernel:
//!
//! ```text
//! /sys/fs/bpf/readguard/<state folder's hash>/v2/maps/<map>
//!                                               /links-<instance>/<function>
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
use guard_common::{abi::control::Control, matcher::names::NameHash};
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

/// The pins of one state folder. They need not exist.
pub struct Pins {
    root: PathBuf,
    /// Held by the guard that uses them.
    lock: Option<File>,
}

/// The folder of maps that an earlier guard left.
pub(super) struct Earlier {
    pub maps: PathBuf,
    pub is_v1: bool,
}

/// Stands for a state folder, whether or not it exists.
pub(super) fn home(state_dir: &Path) -> u64 {
    NameHash::of(resolve(state_dir).as_os_str().as_bytes()).0
}

impl Pins {
    pub fn of(state_dir: &Path) -> Self {
        Self {
            root: Path::new(bpffs::BPFFS).join(format!("readguard/{:016x}", home(state_dir))),
            lock: None,
        }
    }

    pub fn exist(&self) -> bool {
        self.root.exists()
    }

    /// Keeps other guards off these pins, if there are any. The state folder's lock
    /// is not enough: each container may have a folder of that name.
    pub(super) fn lock(&mut self) -> Result<()> {
        if self
            .lock
            .as_ref()
            .is_some_and(|lock| file::is_at(lock, &self.root))
        {
            return Ok(());
        }
        let Ok(folder) = File::open(&self.root) else {
            return Ok(());
        };
        match folder.try_lock() {
            Ok(()) => self.lock = Some(folder),
            Err(TryLockError::Error(error)) => return Err(error).context("cannot lock the pins"),
            Err(TryLockError::WouldBlock) => {
                return Err(state_dir::running("a guard whose state directory has the same path is running, perhaps in a container").into());
            }
        }
        Ok(())
    }

    /// While version 1 is there, its hooks are the ones that count: an upgrade did not finish.
    pub(super) fn earlier(&self) -> Result<Option<Earlier>, Failure> {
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
            maps.exists().then_some(Earlier { maps, is_v1 })
        }))
    }

    /// Pins the maps that are not pinned, and says whether there were any. The first time,
    /// that is all of them or none, wherever this process is killed.
    pub(super) fn pin_maps(&mut self, maps: &MapSet) -> Result<bool> {
        let folder = self.root.join(VERSION).join("maps");
        if !folder.exists() {
            bpffs::check_durable()?;
            make_folder(&self.root)?;
        }
        self.lock()?;
        if folder.exists() {
            return pin_missing(&folder, maps.all());
        }
        let staged = folder.with_file_name("staged");
        remove_folder(&staged)?;
        pin_missing(&staged, maps.all())?;
        fs::rename(staged, folder)?;
        Ok(true)
    }

    pub(super) fn links_of(&self, instance: u64) -> PathBuf {
        self.root.join(VERSION).join(format!("links-{instance}"))
    }

    /// Every folder on the way to an instance's pins.
    pub(super) fn folders(&self, instance: u64) -> Vec<PathBuf> {
        let links = self.links_of(instance);
        let folders = links.ancestors().take(4).map(Path::to_owned);
        folders.chain([links.with_file_name("maps")]).collect()
    }

    /// Detaches the programs of every instance of this version but one.
    pub(super) fn keep_only(&self, instance: u64) -> Result<()> {
        let kept = self.links_of(instance);
        entries(&self.root.join(VERSION))
            .filter(|folder| !folder.ends_with("maps") && *folder != kept)
            .try_for_each(|folder| remove_folder(&folder))
    }

    /// Removes what a guard has pinned that never took over from the `earlier` one.
    pub(super) fn remove_unfinished(&self, earlier: Option<&Earlier>) -> Result<()> {
        match earlier {
            Some(Earlier { maps, is_v1: false }) => {
                let controls: Controls = maps::view_pinned(&maps.join("CONTROL"))?;
                self.keep_only(controls.get(Control::Owner)?)
            }
            _ => remove_folder(&self.root.join(VERSION)),
        }
    }

    /// Makes this version the only one, in one step. [`keep_only`](Self::keep_only) then frees the other.
    pub(super) fn finish_upgrade(&self) -> Result<()> {
        let (old, retired) = (
            self.root.join(v1::VERSION),
            self.root.join(VERSION).join("retired"),
        );
        file::unless_gone(fs::rename(old, retired)).context("cannot retire the pins of version 1")
    }

    /// Removes every pin, of any version.
    pub fn remove(&self) -> Result<()> {
        remove_folder(&self.root)?;
        // This fails, rightly, while another state folder has pins.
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

/// Pins each object that is not in the folder, and says whether there was any.
pub(super) fn pin_missing<'a>(
    folder: &Path,
    objects: impl Iterator<Item = (&'a str, BorrowedFd<'a>)>,
) -> Result<bool> {
    let mut has_pinned = false;
    for (name, object) in objects.filter(|(name, _)| !folder.join(name).exists()) {
        make_folder(folder)?;
        syscall::pin(object, &folder.join(name)).with_context(|| format!("cannot pin {name}"))?;
        has_pinned = true;
    }
    Ok(has_pinned)
}

fn remove_folder(folder: &Path) -> Result<()> {
    file::unless_gone(fs::remove_dir_all(folder))
        .with_context(|| format!("cannot remove {}", folder.display()))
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
