//! The files in the state folder that carry a pause over a restart.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
    time::{Duration, SystemTime},
};

use guard_common::abi::control::Pause;
use guard_events::model::timestamp;
use guard_linux::{file, host};

const LASTING: &str = "paused";
/// Apart from the other, which any release takes for a pause with no end whatever it holds.
/// It goes by the calendar, since the folder may outlast a boot.
const TIMED: &str = "paused-until";
/// That time again, with this boot's id and the same moment by its clock, which nobody can set.
const TIMED_IN_BOOT: &str = "paused-until-uptime";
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
    /// In nanoseconds since boot.
    pub until_ns: Option<u64>,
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
        let end = text(TIMED).and_then(|date| {
            let in_boot = text(TIMED_IN_BOOT).unwrap_or_default();
            match in_boot.strip_prefix(&boot_prefix(&date)) {
                Some(uptime) => uptime.parse().ok(),
                None => Some(since_boot_ns_at(
                    humantime::parse_rfc3339(date.trim()).ok()?,
                )),
            }
        });
        Self {
            lasting: text(LASTING).map(|it| {
                if it == BY_CLUSTER {
                    Pauser::Cluster
                } else {
                    Pauser::Node
                }
            }),
            until_ns: end.filter(|&end| end > host::since_boot_ns()),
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
        let left = |end: u64| Duration::from_nanos(end.saturating_sub(host::since_boot_ns()));
        let date = (self.until_ns).map(|end| timestamp(SystemTime::now() + left(end)));
        let in_boot = (date.as_ref().zip(self.until_ns))
            .map(|(date, end)| format!("{}{end}", boot_prefix(date)));
        (put(TIMED_IN_BOOT, in_boot.as_deref()))
            .and(put(TIMED, date.as_deref()))
            .and(put(LASTING, lasting))
    }

    pub fn is_paused(self) -> bool {
        self != Self::default()
    }

    pub fn pause(self) -> Pause {
        match self.lasting {
            Some(_) => Pause::UNTIL_RESUMED,
            None => self.until_ns.map_or(Pause::NONE, Pause),
        }
    }
}

fn boot_prefix(date: &str) -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    format!("{date} {} ", boot.trim())
}

/// 0 for a time that has passed.
pub fn since_boot_ns_at(time: SystemTime) -> u64 {
    let left = time.duration_since(SystemTime::now());
    left.map_or(0, |it| {
        host::since_boot_ns().saturating_add(it.as_nanos() as u64)
    })
}

/// Writes a file anew, in one step, and so never through a link.
pub fn replace(path: &Path, text: &str) -> io::Result<()> {
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    new.as_file()
        .set_permissions(Permissions::from_mode(0o644))?;
    new.write_all(text.as_bytes())?;
    Ok(new.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR_NS: u64 = 3_600_000_000_000;

    #[test]
    fn a_note_is_read_back_unless_its_time_has_passed() {
        let folder = tempfile::tempdir().unwrap();
        let far_off = Some(host::since_boot_ns() + HOUR_NS);
        for lasting in [Some(Pauser::Node), Some(Pauser::Cluster), None] {
            for (until_ns, kept) in [(far_off, far_off), (Some(1), None), (None, None)] {
                Note { lasting, until_ns }.write(folder.path()).unwrap();
                let expected = Note {
                    lasting,
                    until_ns: kept,
                };
                assert_eq!(Note::read(folder.path()), expected);
                assert_eq!(folder.path().join(LASTING).exists(), lasting.is_some());
            }
        }
    }

    #[test]
    fn the_calendar_counts_only_after_a_reboot() {
        let folder = tempfile::tempdir().unwrap();
        let date = timestamp(SystemTime::now() + Duration::from_nanos(HOUR_NS));
        fs::write(folder.path().join(TIMED), &date).unwrap();
        for (in_boot, is_paused) in [
            (boot_prefix(&date), false),
            (format!("{date} other "), true),
        ] {
            fs::write(folder.path().join(TIMED_IN_BOOT), in_boot + "1").unwrap();
            assert_eq!(Note::read(folder.path()).is_paused(), is_paused);
        }
    }
}
