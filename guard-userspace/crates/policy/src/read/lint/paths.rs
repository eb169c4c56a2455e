//! Warnings for a path that matches nothing, or more than was meant.

use std::{cell::OnceCell, sync::LazyLock};

use crate::{
    checks::Host,
    devices::Inventory,
    diagnostic::{Problem, Span},
    model::{Action, Rule},
    pattern::{Glob, Pattern},
};

/// What is a folder on every host that has it. Container engines mask several by these names.
const FOLDERS: [&str; 17] = [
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

pub fn folder(pattern: &Pattern, host: Option<Host>, span: Span) -> Option<Problem> {
    static KNOWN: LazyLock<[Glob; FOLDERS.len()]> = LazyLock::new(|| FOLDERS.map(Glob::fixed));
    let is_one_here = || {
        !pattern.has_wildcard()
            && host.is_some_and(|it| {
                (it.has_directory)(&format!("/{}", pattern.glob().names().join("/")))
            })
    };
    (KNOWN.iter().any(|known| known.covers(pattern.glob())) || is_one_here()).then(|| {
        span.problem(
            "policy.folder-path",
            format_args!("`{pattern}` names a directory, and so matches no file"),
            format_args!(
                "for every file beneath it, write `{}/**`",
                pattern.to_string().trim_end_matches(['/', '*'])
            ),
        )
    })
}

pub fn unknown_device(
    pattern: &Pattern,
    host: Option<Host>,
    devices: &OnceCell<Inventory>,
    span: Span,
) -> Option<Problem> {
    let is_unknown = pattern.is_device()
        && !pattern.is_familiar_device()
        && (pattern.other_devices(devices.get_or_init(host?.devices))).is_empty();
    is_unknown.then(|| {
        span.problem(
            "policy.unknown-device",
            format_args!("`{pattern}` matches no character device of this host"),
            "write the kernel's name for it, not a symlink's, or `/dev/char/MAJOR:MINOR`",
        )
    })
}

pub fn has_null(pattern: &Pattern) -> bool {
    pattern.matches(&[b"dev", b"null"], false)
}

pub fn denied_null(rule: &Rule, pattern: &Pattern, span: Span) -> Option<Problem> {
    (rule.action == Action::Deny && pattern.has_wildcard() && has_null(pattern)).then(|| {
        span.problem(
            "policy.denies-null",
            format_args!("`{pattern}` also denies `/dev/null`, which most programs need"),
            "narrow it, or put a rule that allows `/dev/null` before this one",
        )
    })
}
