//! The emergency switch. It writes straight to the kernel, so it works whether
//! the daemon is running, hung or dead.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result};
use aya::maps::{Map, MapData};
use guard_common::control::Control;

use super::{
    maps::{self, Controls},
    pins::{self, Pins},
};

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
    match (paused, fs::read_to_string(state_dir.join(PAUSED_FILE))) {
        (true, Err(_)) => flip(state_dir, Some(BY_CLUSTER))?,
        (false, Ok(owner)) if owner == BY_CLUSTER => flip(state_dir, None)?,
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
    let mut controls = find(state_dir);
    if let Some(controls) = &mut controls {
        controls.set(Control::Paused, paused_by.is_some().into())?;
    }
    match noted {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        noted => noted.with_context(|| {
            format!(
                "cannot change {}, so a restart will undo this",
                marker.display()
            )
        })?,
    }
    Ok(controls.is_some())
}

/// Whether some guard's hooks for this state folder are in the kernel. Only root can tell.
pub fn is_loaded(state_dir: &Path) -> bool {
    find(state_dir).is_some()
}

/// Tells `pause` where the control map is, and obeys an earlier pause.
pub(super) fn publish(state_dir: &Path, id: u32, controls: &mut Controls) -> Result<()> {
    controls.set(Control::Home, pins::home(state_dir))?;
    replace(&state_dir.join(CONTROL_FILE), &address(id, controls)?)?;
    if state_dir.join(PAUSED_FILE).exists() {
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
    let marker = state_dir.join(PAUSED_FILE);
    if controls.get(Control::Paused)? != 0 && !marker.exists() {
        replace(&marker, if by_cluster { BY_CLUSTER } else { "" })?;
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

fn find(state_dir: &Path) -> Option<Controls> {
    (published(state_dir).or_else(|| pinned(state_dir))).or_else(|| searched(state_dir))
}

fn published(state_dir: &Path) -> Option<Controls> {
    let text = fs::read_to_string(state_dir.join(CONTROL_FILE)).ok()?;
    let (id, identity) = text.trim().split_once(' ')?;
    let controls = open(MapData::from_id(id.parse().ok()?).ok()?)?;
    // After a reboot the id may be another program's map.
    (controls.get(Control::Identity).ok()? == identity.parse::<u64>().ok()?).then_some(controls)
}

fn pinned(state_dir: &Path) -> Option<Controls> {
    maps::view_pinned(&Pins::of(state_dir).earlier().ok()??.maps.join("CONTROL")).ok()
}

/// For a guard that pins nothing, and whose state folder has been deleted.
fn searched(state_dir: &Path) -> Option<Controls> {
    if state_dir.join(CONTROL_FILE).exists() {
        return None;
    }
    let home = pins::home(state_dir);
    (aya::maps::loaded_maps().map_while(Result::ok))
        .filter(|map| map.name() == b"rg_control")
        .filter_map(|map| open(MapData::from_id(map.id()).ok()?))
        .find(|controls| controls.get(Control::Home).is_ok_and(|found| found == home))
}

fn open(map: MapData) -> Option<Controls> {
    Map::from_map_data(map).ok()?.try_into().ok()
}
