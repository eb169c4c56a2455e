//! Warnings for a path that matches nothing, or more than was meant.

use std::{cell::OnceCell, sync::LazyLock};

use super::options::HostQueries;
use crate::{
    devices::Inventory,
    diagnostic::{Diagnostic, Span},
    model::{Action, Rule},
    pattern::{Glob, Pattern, directory_cure},
};

/// Paths that are directories on every host that has them. Container engines mask several by
/// these names, so users copy them into rules.
const DIRECTORIES: [&str; 17] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/pressure",
    "/proc/scsi",
    "/proc/sys/*",
    "/sys/bus/*",
    "/sys/class/*",
    "/sys/devices/*",
    "/sys/devices/system/*",
    "/sys/devices/system/cpu/*/thermal_throttle",
    "/sys/devices/virtual/*",
    "/sys/firmware/acpi",
    "/sys/firmware/dmi",
    "/sys/firmware/efi",
    "/sys/fs/*",
    "/sys/kernel/mm",
    "/sys/module/*",
];

pub fn directory(pattern: &Pattern, host: Option<HostQueries>, span: Span) -> Option<Diagnostic> {
    static KNOWN: LazyLock<[Glob; DIRECTORIES.len()]> =
        LazyLock::new(|| DIRECTORIES.map(Glob::fixed));
    let glob = pattern.glob();
    let is_directory = KNOWN.iter().any(|known| known.covers(glob))
        || !pattern.has_wildcard()
            && (host?.has_directory)(&format!("/{}", glob.names().join("/")));
    is_directory.then(|| {
        let cause = format!("`{pattern}` names a directory, and so matches no file");
        span.diagnose(
            "policy.folder-path",
            cause,
            directory_cure(&pattern.to_string()),
        )
    })
}

pub fn unknown_device(
    pattern: &Pattern,
    host: Option<HostQueries>,
    devices: &OnceCell<Inventory>,
    span: Span,
) -> Option<Diagnostic> {
    let is_unknown = pattern.is_device()
        && !pattern.is_well_known_device()
        && (pattern.other_devices(devices.get_or_init(host?.devices))).is_empty();
    is_unknown.then(|| {
        let cause = format!("`{pattern}` matches no character device of this host");
        let cure = "write the kernel's name for it, not a symlink's, or `/dev/char/MAJOR:MINOR`";
        span.diagnose("policy.unknown-device", cause, cure)
    })
}

pub fn matches_dev_null(pattern: &Pattern) -> bool {
    pattern.matches(&[b"dev", b"null"], false)
}

pub fn denies_dev_null(rule: &Rule, pattern: &Pattern, span: Span) -> Option<Diagnostic> {
    (rule.action == Action::Deny && pattern.has_wildcard() && matches_dev_null(pattern)).then(
        || {
            let cause = format!("`{pattern}` also denies `/dev/null`, which most programs need");
            let cure = "narrow it, or put a rule that allows `/dev/null` before this one";
            span.diagnose("policy.denies-null", cause, cure)
        },
    )
}
