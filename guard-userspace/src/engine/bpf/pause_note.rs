//! The files in the state folder that carry a pause over a restart.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::Path,
    time::SystemTime,
};

use guard_common::control::Pause;

use crate::{
    event::model::timestamp,
    sys::{file, host},
};

const LASTING: &str = "paused";
/// Apart from the other, which any release takes for a pause with no end whatever it holds.
const TIMED: &str = "paused-until";
const BY_CLUSTER: &str = "cluster\n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pauser {
    Node,
    Cluster,
}

/// The pauses on record. Each lasts whatever becomes of the other.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Note {
    pub lasting: Option<Pauser>,
    /// By the calendar, since the folder may outlast a boot.
    pub until: Option<SystemTime>,
}

impl Note {
    /// A pause that has ended is none, and so is a file that another user has left.
    pub fn read(state_dir: &Path) -> Self {
        let text = |name| {
            let path = state_dir.join(name);
            fs::symlink_metadata(&path)
                .ok()
                .filter(|it| host::is_root_or_self(it.uid()))?;
            Some(fs::read_to_string(path).unwrap_or_default())
        };
        let end = text(TIMED).and_then(|it| humantime::parse_rfc3339(it.trim()).ok());
        Self {
            lasting: text(LASTING).map(|it| {
                if it == BY_CLUSTER {
                    Pauser::Cluster
                } else {
                    Pauser::Node
                }
            }),
            until: end.filter(|&end| end > SystemTime::now()),
        }
    }

    pub fn write(self, state_dir: &Path) -> io::Result<()> {
        let lasting = self.lasting.map(|it| {
            if it == Pauser::Cluster {
                BY_CLUSTER
            } else {
                ""
            }
        });
        let put = |name, text: Option<&str>| match text {
            Some(text) => replace(&state_dir.join(name), text),
            None => file::unless_gone(fs::remove_file(state_dir.join(name))),
        };
        put(TIMED, self.until.map(timestamp).as_deref()).and(put(LASTING, lasting))
    }

    pub fn is_paused(self) -> bool {
        self != Self::default()
    }

    pub fn pause(self) -> Pause {
        match (self.lasting, self.until) {
            (None, None) => Pause::NONE,
            (Some(_), _) => Pause::UNTIL_RESUMED,
            (None, Some(end)) => {
                let left = end.duration_since(SystemTime::now()).unwrap_or_default();
                Pause(host::since_boot_ns().saturating_add(left.as_nanos() as u64))
            }
        }
    }
}

/// Writes a file anew, and so never through a link.
pub fn replace(path: &Path, text: &str) -> io::Result<()> {
    let _ = fs::remove_file(path);
    File::create_new(path)?.write_all(text.as_bytes())
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn a_note_is_read_back_unless_its_time_has_passed() {
        let folder = tempfile::tempdir().unwrap();
        let far_off = Some(UNIX_EPOCH + Duration::from_secs(1 << 33));
        for lasting in [Some(Pauser::Node), Some(Pauser::Cluster), None] {
            for (until, kept) in [(far_off, far_off), (Some(UNIX_EPOCH), None), (None, None)] {
                Note { lasting, until }.write(folder.path()).unwrap();
                assert_eq!(
                    Note::read(folder.path()),
                    Note {
                        lasting,
                        until: kept
                    }
                );
                assert_eq!(folder.path().join(LASTING).exists(), lasting.is_some());
            }
        }
    }
}
