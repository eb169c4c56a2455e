//! `pause` and `resume`. They write straight to the `CONTROL` map, so they work whether the daemon
//! is running, hung or dead.

use std::{
    collections::HashSet,
    fs,
    io::{self, ErrorKind},
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use aya::{
    maps::{Map, MapData},
    programs::{loaded_links, loaded_programs},
};
use guard_common::abi::control::{Control, PauseState};
use guard_error::Failure;
use guard_linux::host;

use crate::{
    maps::Controls,
    pause_file::{PausedBy, SavedPause, replace, since_boot_ns_at},
    pins,
    pins::Pins,
};

/// The id and identity of the running guard's control map.
const CONTROL_FILE: &str = "control";

/// Pauses, with no end or until a time. Returns whether any programs are attached.
pub fn pause(state_dir: &Path, until: Option<SystemTime>) -> Result<bool> {
    // Programs of format 1 may still be pinned, and they take any pause for one with no end.
    // Their guards left this cell at 0.
    let is_format_1 = |map: ControlMap| matches!(map.controls.get(Control::StateDirHash), Ok(0));
    if until.is_some() && find(state_dir).is_some_and(is_format_1) {
        bail!(Failure::new(
            "guard.protocol",
            "the hooks in force are an older release's, and would never end the pause",
            "restart the guard from this `readguard`, or pause without `--for`",
        ));
    }
    let forever = match until {
        Some(_) => (SavedPause::read(state_dir).forever).filter(|&it| it == PausedBy::Cluster),
        None => Some(PausedBy::Node),
    };
    let until_ns = until.map(since_boot_ns_at);
    save_and_apply(state_dir, SavedPause { forever, until_ns })
}

/// Lifts every pause. Returns whether any programs are attached.
pub fn resume(state_dir: &Path) -> Result<bool> {
    save_and_apply(state_dir, SavedPause::default())
}

/// Follows the cluster's pause, whose end never lifts a pause that was made on the node. Returns
/// whether that changed anything.
pub fn follow_cluster(state_dir: &Path, paused: bool) -> Result<bool> {
    let saved = SavedPause::read(state_dir);
    let forever = match (paused, saved.forever) {
        (true, None) => Some(PausedBy::Cluster),
        (false, Some(PausedBy::Cluster)) => None,
        _ => return Ok(false),
    };
    save_and_apply(state_dir, SavedPause { forever, ..saved }).map(|_| true)
}

fn save_and_apply(state_dir: &Path, saved: SavedPause) -> Result<bool> {
    // The file comes first, because a starting guard publishes its map and then reads the file.
    let written = saved.write(state_dir);
    let mut map = find(state_dir);
    if let Some(ControlMap { controls, .. }) = &mut map {
        apply(controls, saved)?;
        if written.is_ok() {
            sync_with_file(state_dir, controls, saved)?;
        }
    }
    let is_in_effect = map.is_some_and(|map| map.is_attached());
    match (written.as_ref().map_err(io::Error::kind), saved.is_paused()) {
        (Err(ErrorKind::NotFound), _) | (Err(ErrorKind::NotADirectory), false) => {}
        _ => written.with_context(|| {
            let dir = state_dir.display();
            if is_in_effect {
                format!(
                    "it has taken effect, but a restart will undo this: cannot note it in {dir}"
                )
            } else {
                format!("no guard is loaded, and cannot note it in {dir}")
            }
        })?,
    }
    Ok(is_in_effect)
}

fn apply(controls: &mut Controls, saved: SavedPause) -> Result<()> {
    let before = PauseStatus::of(controls)?;
    controls.set(Control::Paused, saved.pause().0)?;
    let has_changed = before.is_paused != saved.is_paused();
    controls.set(
        Control::PauseChanges,
        before.changes + u64::from(has_changed),
    )
}

/// Copies the saved pause to the kernel until the two agree. The last caller to write has then read
/// the latest file, so racing callers need no lock, which a stopped process could hold for ever.
fn sync_with_file(
    state_dir: &Path,
    controls: &mut Controls,
    mut applied: SavedPause,
) -> Result<()> {
    const MAX_RACES: usize = 16;
    for _ in 0..MAX_RACES {
        let saved = SavedPause::read(state_dir);
        if std::mem::replace(&mut applied, saved) == saved {
            break;
        }
        apply(controls, saved)?;
    }
    Ok(())
}

/// The pause, as the kernel has it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PauseStatus {
    pub is_paused: bool,
    /// When the pause ends by itself, in nanoseconds since boot.
    pub until_ns: Option<u64>,
    /// How often the pause has begun or been lifted.
    pub changes: u64,
}

impl PauseStatus {
    pub(super) fn of(controls: &Controls) -> Result<Self> {
        let changes = controls.get(Control::PauseChanges)?;
        let pause = PauseState(controls.get(Control::Paused)?);
        let is_paused = pause.lasts(host::boottime_ns);
        Ok(Self {
            is_paused,
            until_ns: (is_paused && pause != PauseState::UNTIL_RESUMED).then_some(pause.0),
            changes,
        })
    }

    pub fn time_left(self) -> Option<Duration> {
        Some(Duration::from_nanos(
            self.until_ns?.saturating_sub(host::boottime_ns()),
        ))
    }

    pub fn ends_at(self) -> Option<SystemTime> {
        Some(SystemTime::now() + self.time_left()?)
    }
}

/// What the programs of a state directory's guard are doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HookActivity {
    Enforcing,
    Paused,
}

/// `None` if no such programs are attached, or the caller is not root.
pub fn activity(state_dir: &Path) -> Option<HookActivity> {
    let map = find(state_dir).filter(ControlMap::is_attached)?;
    Some(match PauseStatus::of(&map.controls).ok()?.is_paused {
        false => HookActivity::Enforcing,
        true => HookActivity::Paused,
    })
}

pub fn is_pause_saved(state_dir: &Path) -> bool {
    SavedPause::read(state_dir).is_paused()
}

/// Writes down where `pause` finds the control map, and applies a saved pause.
pub(super) fn publish(state_dir: &Path, id: u32, controls: &mut Controls) -> Result<()> {
    controls.set(Control::StateDirHash, pins::state_dir_hash(state_dir))?;
    replace(
        &state_dir.join(CONTROL_FILE),
        &control_file_text(id, controls)?,
    )?;
    let saved = SavedPause::read(state_dir);
    if saved.is_paused() {
        controls.set(Control::Paused, saved.pause().0)?;
    }
    sync_with_file(state_dir, controls, saved)
}

/// Writes the state directory's files again if they were deleted, and returns whether they were.
pub(super) fn republish(
    state_dir: &Path,
    id: u32,
    controls: &mut Controls,
    by_cluster: bool,
) -> Result<bool> {
    let published = fs::read_to_string(state_dir.join(CONTROL_FILE)).unwrap_or_default();
    if published == control_file_text(id, controls)? {
        return Ok(false);
    }
    let status = PauseStatus::of(controls)?;
    if status.is_paused && !is_pause_saved(state_dir) {
        let until_ns = status.until_ns;
        let forever = until_ns.is_none().then_some(PausedBy::new(by_cluster));
        SavedPause { forever, until_ns }.write(state_dir)?;
    }
    publish(state_dir, id, controls).map(|()| true)
}

fn control_file_text(id: u32, controls: &Controls) -> Result<String> {
    Ok(format!("{id} {}\n", controls.get(Control::Identity)?))
}

/// A guard's control map.
struct ControlMap {
    id: u32,
    controls: Controls,
}

impl ControlMap {
    fn open(map: MapData) -> Option<Self> {
        Some(Self {
            id: map.info().ok()?.id(),
            controls: Map::from_map_data(map).ok()?.try_into().ok()?,
        })
    }

    /// Whether an attached program uses it. A map outlives its last program by some seconds.
    fn is_attached(&self) -> bool {
        let attached: HashSet<_> = (loaded_links().flatten())
            .map(|link| link.program_id())
            .collect();
        (loaded_programs().flatten())
            .filter(|program| attached.contains(&program.id()))
            .any(|program| matches!(program.map_ids(), Ok(Some(ids)) if ids.contains(&self.id)))
    }
}

fn find(state_dir: &Path) -> Option<ControlMap> {
    (find_published(state_dir).or_else(|| find_pinned(state_dir)))
        .or_else(|| find_by_hash(state_dir))
}

fn find_published(state_dir: &Path) -> Option<ControlMap> {
    let text = fs::read_to_string(state_dir.join(CONTROL_FILE)).ok()?;
    let (id, identity) = text.trim().split_once(' ')?;
    let map = ControlMap::open(MapData::from_id(id.parse().ok()?).ok()?)?;
    // After a reboot the id may be another program's map.
    (map.controls.get(Control::Identity).ok()? == identity.parse::<u64>().ok()?).then_some(map)
}

fn find_pinned(state_dir: &Path) -> Option<ControlMap> {
    let maps = Pins::of(state_dir).earlier().ok()??.maps;
    ControlMap::open(MapData::from_pin(maps.join("CONTROL")).ok()?)
}

/// Searches all maps, for a guard that pins nothing and whose state directory was deleted.
fn find_by_hash(state_dir: &Path) -> Option<ControlMap> {
    if state_dir.join(CONTROL_FILE).exists() {
        return None;
    }
    let hash = pins::state_dir_hash(state_dir);
    (aya::maps::loaded_maps().map_while(Result::ok))
        .filter(|map| map.name() == b"rg_control")
        .filter_map(|map| ControlMap::open(MapData::from_id(map.id()).ok()?))
        .filter(|map| map.controls.get(Control::StateDirHash).ok() == Some(hash))
        .find(ControlMap::is_attached)
}
