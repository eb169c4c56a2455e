//! The emergency switch. It writes straight to the kernel, so it works whether
//! the daemon is running, hung or dead.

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
use guard_common::abi::control::{Control, Pause};
use guard_error::Failure;
use guard_linux::host;

use crate::{
    maps::Controls,
    pause_note::{Note, Pauser, replace, since_boot_ns_at},
    pins,
    pins::Pins,
};

/// The id and identity of the running guard's control map.
const CONTROL_FILE: &str = "control";

/// Pauses, for good or until a time. These two say whether any programs were there to obey.
pub fn pause(state_dir: &Path, until: Option<SystemTime>) -> Result<bool> {
    let knows_no_end = |found: Found| {
        found
            .controls
            .get(Control::Home)
            .is_ok_and(|home| home == 0)
    };
    if until.is_some() && find(state_dir).is_some_and(knows_no_end) {
        bail!(Failure::new(
            "guard.protocol",
            "the hooks in force are an older release's, and would never end the pause",
            "restart the guard from this `readguard`, or pause without `--for`",
        ));
    }
    let lasting = match until {
        Some(_) => Note::read(state_dir)
            .lasting
            .filter(|&it| it == Pauser::Cluster),
        None => Some(Pauser::Node),
    };
    let until_ns = until.map(since_boot_ns_at);
    flip(state_dir, Note { lasting, until_ns })
}

pub fn resume(state_dir: &Path) -> Result<bool> {
    flip(state_dir, Note::default())
}

/// Follows the cluster's switch, which never lifts a pause that was made on
/// the node. Says whether that changed anything.
pub fn follow_cluster(state_dir: &Path, paused: bool) -> Result<bool> {
    let note = Note::read(state_dir);
    let lasting = match (paused, note.lasting) {
        (true, None) => Some(Pauser::Cluster),
        (false, Some(Pauser::Cluster)) => None,
        _ => return Ok(false),
    };
    flip(state_dir, Note { lasting, ..note }).map(|_| true)
}

fn flip(state_dir: &Path, note: Note) -> Result<bool> {
    // The file comes first: a guard that is starting reads it after it has published its map.
    let noted = note.write(state_dir);
    let mut found = find(state_dir);
    if let Some(Found { controls, .. }) = &mut found {
        throw(controls, note)?;
        if noted.is_ok() {
            follow_note(state_dir, controls, note)?;
        }
    }
    let is_obeyed = found.is_some_and(|found| found.is_attached());
    match (noted.as_ref().map_err(io::Error::kind), note.is_paused()) {
        (Err(ErrorKind::NotFound), _) | (Err(ErrorKind::NotADirectory), false) => {}
        _ => noted.with_context(|| {
            let folder = state_dir.display();
            if is_obeyed {
                format!(
                    "it has taken effect, but a restart will undo this: cannot note it in {folder}"
                )
            } else {
                format!("no guard is loaded, and cannot note it in {folder}")
            }
        })?,
    }
    Ok(is_obeyed)
}

fn throw(controls: &mut Controls, note: Note) -> Result<()> {
    let before = Position::of(controls)?;
    controls.set(Control::Paused, note.pause().0)?;
    let has_switched = before.is_paused != note.is_paused();
    controls.set(Control::Switches, before.switches + u64::from(has_switched))
}

/// Whoever writes to the kernel last has read the last note, so racing callers need no lock,
/// which a stopped one could hold.
fn follow_note(state_dir: &Path, controls: &mut Controls, mut obeyed: Note) -> Result<()> {
    const MAX_RACES: usize = 16;
    for _ in 0..MAX_RACES {
        let note = Note::read(state_dir);
        if std::mem::replace(&mut obeyed, note) == note {
            break;
        }
        throw(controls, note)?;
    }
    Ok(())
}

/// Where the switch stands.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    pub is_paused: bool,
    /// When the pause ends by itself, in nanoseconds since boot.
    pub until_ns: Option<u64>,
    /// How often it has been thrown.
    pub switches: u64,
}

impl Position {
    pub(super) fn of(controls: &Controls) -> Result<Self> {
        let switches = controls.get(Control::Switches)?;
        let pause = Pause(controls.get(Control::Paused)?);
        let is_paused = pause.lasts(host::since_boot_ns);
        Ok(Self {
            is_paused,
            until_ns: (is_paused && pause != Pause::UNTIL_RESUMED).then_some(pause.0),
            switches,
        })
    }

    pub fn time_left(self) -> Option<Duration> {
        Some(Duration::from_nanos(
            self.until_ns?.saturating_sub(host::since_boot_ns()),
        ))
    }

    pub fn ends_at(self) -> Option<SystemTime> {
        Some(SystemTime::now() + self.time_left()?)
    }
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
    Some(match Position::of(&found.controls).ok()?.is_paused {
        false => Activity::Enforcing,
        true => Activity::Paused,
    })
}

pub fn is_pause_noted(state_dir: &Path) -> bool {
    Note::read(state_dir).is_paused()
}

/// Tells `pause` where the control map is, and obeys an earlier pause.
pub(super) fn publish(state_dir: &Path, id: u32, controls: &mut Controls) -> Result<()> {
    controls.set(Control::Home, pins::home(state_dir))?;
    replace(&state_dir.join(CONTROL_FILE), &address(id, controls)?)?;
    let note = Note::read(state_dir);
    if note.is_paused() {
        controls.set(Control::Paused, note.pause().0)?;
    }
    follow_note(state_dir, controls, note)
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
    let position = Position::of(controls)?;
    if position.is_paused && !is_pause_noted(state_dir) {
        let (until_ns, pauser) = (
            position.until_ns,
            if by_cluster {
                Pauser::Cluster
            } else {
                Pauser::Node
            },
        );
        let lasting = until_ns.is_none().then_some(pauser);
        Note { lasting, until_ns }.write(state_dir)?;
    }
    publish(state_dir, id, controls).map(|()| true)
}

fn address(id: u32, controls: &Controls) -> Result<String> {
    Ok(format!("{id} {}\n", controls.get(Control::Identity)?))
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
