//! The files in the state directory that keep a pause through a restart.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
    time::{Duration, SystemTime},
};

use guard_common::abi::control::PauseState;
use guard_events::model::timestamp;
use guard_linux::{file, host};

/// A pause with no end. The file's text says who made it.
const FOREVER: &str = "paused";
/// The end of a timed pause, as a date, since the directory may outlast a boot. It is a separate
/// file because every release takes `paused` for a pause with no end, whatever it holds.
const TIMED: &str = "paused-until";
/// The same date, this boot's id, and the same moment as an uptime, which nobody can set.
const TIMED_IN_BOOT: &str = "paused-until-uptime";
const BY_CLUSTER: &str = "cluster\n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PausedBy {
    Node,
    Cluster,
}

impl PausedBy {
    pub fn new(is_cluster: bool) -> Self {
        if is_cluster {
            Self::Cluster
        } else {
            Self::Node
        }
    }
}

/// The saved pauses. Ending one does not end the other.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SavedPause {
    pub forever: Option<PausedBy>,
    /// In nanoseconds since boot.
    pub until_ns: Option<u64>,
}

impl SavedPause {
    /// Ignores a pause that has ended, and any file that another user owns.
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
            forever: text(FOREVER).map(|it| PausedBy::new(it == BY_CLUSTER)),
            until_ns: end.filter(|&end| end > host::boottime_ns()),
        }
    }

    pub fn write(self, state_dir: &Path) -> io::Result<()> {
        let forever = self.forever.map(|it| match it {
            PausedBy::Cluster => BY_CLUSTER,
            PausedBy::Node => "",
        });
        let put = |name, text: Option<&str>| match text {
            Some(text) => replace(&state_dir.join(name), text),
            None => file::ignore_not_found(fs::remove_file(state_dir.join(name))),
        };
        let left = |end: u64| Duration::from_nanos(end.saturating_sub(host::boottime_ns()));
        let date = (self.until_ns).map(|end| timestamp(SystemTime::now() + left(end)));
        let in_boot = (date.as_ref().zip(self.until_ns))
            .map(|(date, end)| format!("{}{end}", boot_prefix(date)));
        (put(TIMED_IN_BOOT, in_boot.as_deref()))
            .and(put(TIMED, date.as_deref()))
            .and(put(FOREVER, forever))
    }

    pub fn is_paused(self) -> bool {
        self != Self::default()
    }

    pub fn pause(self) -> PauseState {
        match self.forever {
            Some(_) => PauseState::UNTIL_RESUMED,
            None => self.until_ns.map_or(PauseState::NONE, PauseState),
        }
    }
}

fn boot_prefix(date: &str) -> String {
    let boot = procfs::sys::kernel::random::boot_id().unwrap_or_default();
    format!("{date} {boot} ")
}

/// Converts a time to nanoseconds since boot; 0 if it has passed.
pub fn since_boot_ns_at(time: SystemTime) -> u64 {
    let left = time.duration_since(SystemTime::now());
    left.map_or(0, |it| {
        host::boottime_ns().saturating_add(it.as_nanos() as u64)
    })
}

/// Replaces a file by a rename, which is atomic and never writes through a symlink.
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
    fn a_pause_is_read_back_unless_its_time_has_passed() {
        let dir = tempfile::tempdir().unwrap();
        let far_off = Some(host::boottime_ns() + HOUR_NS);
        for forever in [Some(PausedBy::Node), Some(PausedBy::Cluster), None] {
            for (until_ns, kept) in [(far_off, far_off), (Some(1), None), (None, None)] {
                SavedPause { forever, until_ns }.write(dir.path()).unwrap();
                let expected = SavedPause {
                    forever,
                    until_ns: kept,
                };
                assert_eq!(SavedPause::read(dir.path()), expected);
                assert_eq!(dir.path().join(FOREVER).exists(), forever.is_some());
            }
        }
    }

    #[test]
    fn the_calendar_counts_only_after_a_reboot() {
        let dir = tempfile::tempdir().unwrap();
        let date = timestamp(SystemTime::now() + Duration::from_nanos(HOUR_NS));
        fs::write(dir.path().join(TIMED), &date).unwrap();
        for (in_boot, is_paused) in [
            (boot_prefix(&date), false),
            (format!("{date} other "), true),
        ] {
            fs::write(dir.path().join(TIMED_IN_BOOT), in_boot + "1").unwrap();
            assert_eq!(SavedPause::read(dir.path()).is_paused(), is_paused);
        }
    }
}
