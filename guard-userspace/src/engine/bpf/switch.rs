//! The emergency switch. It writes straight to the kernel, so it works whether
//! the daemon is running, hung or dead.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

use anyhow::{Context, Result};
use aya::{
    maps::{Map, MapData},
    programs::{loaded_links, loaded_programs},
};
use guard_common::control::Control;

use super::{
    maps::Controls,
    pins::{self, Pins},
};
use crate::sys::host;

/// Present while paused, which carries the pause over a restart.
const PAUSED_FILE: &str = "paused";
/// What that file holds when the pause is the cluster's.
const BY_CLUSTER: &str = "cluster\n";
/// The id and identity of the running guard's control map.
const CONTROL_FILE: &str = "control";

/// Pauses or resumes, and says whether any programs were there to obey.
pub fn set_paused(state_dir: &Path, paused: bool) -> Result<bool> {
    flip(state_dir, paused.then_some(""))
}

/// Follows the cluster's switch, which never lifts a pause that was made on
/// the node. Says whether that changed anything.
pub fn follow_cluster(state_dir: &Path, paused: bool) -> Result<bool> {
    let owner = is_pause_noted(state_dir).then(|| fs::read_to_string(state_dir.join(PAUSED_FILE)));
    match (paused, owner) {
        (true, None) => flip(state_dir, Some(BY_CLUSTER))?,
        (false, Some(Ok(owner))) if owner == BY_CLUSTER => flip(state_dir, None)?,
        _ => return Ok(false),
    };
    Ok(true)
}

fn flip(state_dir: &Path, paused_by: Option<&str>) -> Result<bool> {
    // The file comes first: a guard that is starting reads it after it has published its map.
    let marker = state_dir.join(PAUSED_FILE);
    let noted = match paused_by {
        Some(owner) => replace(&marker, owner),
        None => fs::remove_file(&marker),
    };
    let mut found = find(state_dir);
    if let Some(found) = &mut found {
        (found.controls).set(Control::Paused, paused_by.is_some().into())?;
    }
    let is_obeyed = found.is_some_and(|found| found.is_attached());
    match (noted.as_ref().map_err(io::Error::kind), paused_by) {
        (Err(ErrorKind::NotFound), _) | (Err(ErrorKind::NotADirectory), None) => {}
        _ => noted.with_context(|| {
            let marker = marker.display();
            if is_obeyed {
                format!("it has taken effect, but a restart will undo this: cannot change {marker}")
            } else {
                format!("no guard is loaded, and cannot change {marker}")
            }
        })?,
    }
    Ok(is_obeyed)
}

/// What the hooks of a state folder's guard are doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Enforcing,
    Paused,
}

/// `None` if no such hooks are attached. Only root can tell.
pub fn activity(state_dir: &Path) -> Option<Activity> {
    let found = find(state_dir).filter(Found::is_attached)?;
    Some(match found.controls.get(Control::Paused).ok()? {
        0 => Activity::Enforcing,
        _ => Activity::Paused,
    })
}

/// Whether a pause is on record. A file that another user has left is none.
pub fn is_pause_noted(state_dir: &Path) -> bool {
    fs::symlink_metadata(state_dir.join(PAUSED_FILE))
        .is_ok_and(|marker| host::is_root_or_self(marker.uid()))
}

/// Tells `pause` where the control map is, and obeys an earlier pause.
pub(super) fn publish(state_dir: &Path, id: u32, controls: &mut Controls) -> Result<()> {
    controls.set(Control::Home, pins::home(state_dir))?;
    replace(&state_dir.join(CONTROL_FILE), &address(id, controls)?)?;
    if is_pause_noted(state_dir) {
        controls.set(Control::Paused, 1)?;
    }
    Ok(())
}

/// Writes the state folder's files again if they have been deleted, and says whether they had.
pub(super) fn republish(
    state_dir: &Path,
    id: u32,
    controls: &mut Controls,
    by_cluster: bool,
) -> Result<bool> {
    let published = fs::read_to_string(state_dir.join(CONTROL_FILE)).unwrap_or_default();
    if published == address(id, controls)? {
        return Ok(false);
    }
    if controls.get(Control::Paused)? != 0 && !is_pause_noted(state_dir) {
        let owner = if by_cluster { BY_CLUSTER } else { "" };
        replace(&state_dir.join(PAUSED_FILE), owner)?;
    }
    publish(state_dir, id, controls).map(|()| true)
}

fn address(id: u32, controls: &Controls) -> Result<String> {
    Ok(format!("{id} {}\n", controls.get(Control::Identity)?))
}

/// Writes a file anew, and so never through a link.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let _ = fs::remove_file(path);
    File::create_new(path)?.write_all(text.as_bytes())
}

/// A guard's control map.
struct Found {
    id: u32,
    controls: Controls,
}

impl Found {
    fn open(map: MapData) -> Option<Self> {
        Some(Self {
            id: map.info().ok()?.id(),
            controls: Map::from_map_data(map).ok()?.try_into().ok()?,
        })
    }

    /// A map outlives the last hook that used it by some seconds.
    fn is_attached(&self) -> bool {
        let attached: HashSet<_> = (loaded_links().flatten())
            .map(|link| link.program_id())
            .collect();
        (loaded_programs().flatten())
            .filter(|program| attached.contains(&program.id()))
            .any(|program| matches!(program.map_ids(), Ok(Some(ids)) if ids.contains(&self.id)))
    }
}

fn find(state_dir: &Path) -> Option<Found> {
    (published(state_dir).or_else(|| pinned(state_dir))).or_else(|| searched(state_dir))
}

fn published(state_dir: &Path) -> Option<Found> {
    let text = fs::read_to_string(state_dir.join(CONTROL_FILE)).ok()?;
    let (id, identity) = text.trim().split_once(' ')?;
    let found = Found::open(MapData::from_id(id.parse().ok()?).ok()?)?;
    // After a reboot the id may be another program's map.
    (found.controls.get(Control::Identity).ok()? == identity.parse::<u64>().ok()?).then_some(found)
}

fn pinned(state_dir: &Path) -> Option<Found> {
    let maps = Pins::of(state_dir).earlier().ok()??.maps;
    Found::open(MapData::from_pin(maps.join("CONTROL")).ok()?)
}

/// For a guard that pins nothing, and whose state folder has been deleted.
fn searched(state_dir: &Path) -> Option<Found> {
    if state_dir.join(CONTROL_FILE).exists() {
        return None;
    }
    let home = pins::home(state_dir);
    (aya::maps::loaded_maps().map_while(Result::ok))
        .filter(|map| map.name() == b"rg_control")
        .filter_map(|map| Found::open(MapData::from_id(map.id()).ok()?))
        .filter(|found| found.controls.get(Control::Home).is_ok_and(|it| it == home))
        .find(Found::is_attached)
}
