//! The reasons why no rule can match a path, and the message for each.

use guard_error::Failure;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unmatchable {
    OtherFilesystem,
    /// As in `/*/kcore`.
    WildcardAtTop,
    Directory,
    /// As in `/proc/PID/mem`.
    Placeholder,
    /// As in `/proc/1/fd/3`.
    ProcessLink,
    /// A symlink of sysfs, with the part of the pattern that follows it.
    DeviceLink(String),
    Terminal,
    Disk,
    /// A symlink that udev makes.
    DeviceAlias,
    DeviceNumber,
    /// With the name of the device that it resembles.
    Misspelled(&'static str),
}

impl Unmatchable {
    pub(super) fn failure(self, written: &str) -> Failure {
        let (cause, cure) = match self {
            Self::OtherFilesystem => (
                "is not on a pseudo-filesystem that can be guarded",
                "rules cover proc, sysfs, tracefs, debugfs, securityfs, cgroup v2 and \
                 character devices; for other files use permissions, mounts or Landlock",
            ),
            Self::WildcardAtTop => (
                "would take in ordinary files, which no rule can match",
                "start it with `/proc/`, `/sys/` or `/dev/`",
            ),
            Self::Directory => (
                "names a directory, and rules apply to files",
                &*directory_cure(written),
            ),
            Self::Placeholder => (
                "names no directory of /proc",
                "write `*` for any process, or `self` for the reader's own",
            ),
            Self::ProcessLink => (
                "goes through a link to some other file",
                "name that file itself; its rule holds however it is reached",
            ),
            Self::DeviceLink(rest) => (
                "goes through a symlink, and a file is known by its real place",
                &*format!("write `/sys/devices/**{rest}`, or the path that `realpath` prints"),
            ),
            Self::Terminal => (
                "is the caller's own terminal, which is left alone",
                "to stop a read that waits for ever, use `readguard exec --timeout`",
            ),
            Self::Disk => (
                "names disks, and rules cover only character devices",
                "use permissions, or the device cgroup",
            ),
            Self::DeviceAlias => (
                "goes through a symlink, and a device is known by the kernel's name for it",
                "write the path that `realpath` prints, such as `/dev/ttyUSB*`",
            ),
            Self::DeviceNumber => (
                "is not a device number",
                "write `/dev/char/MAJOR:MINOR` or `/dev/char/MAJOR:*`",
            ),
            Self::Misspelled(name) => (
                "names no known device",
                &*format!("did you mean `/dev/{name}`? If not, write `/dev/char/MAJOR:MINOR`"),
            ),
        };
        let cause = format!("`{written}` {cause}");
        Failure::new("policy.unenforceable-path", cause, cure)
    }
}

pub fn directory_cure(written: &str) -> String {
    let dir = written.trim_end_matches(['/', '*']);
    format!("for every file beneath it, write `{dir}/**`")
}
