//! AppArmor and Landlock, each set to deny as many of `baseline`'s files as it can.

use std::{fs, io::Write, path::PathBuf, process::Command};

use anyhow::{Result, ensure};
use landlock::{AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};

use crate::guard::CANARY;

pub fn load_apparmor_profile() -> Result<()> {
    let mut profile = tempfile::NamedTempFile::new()?;
    write!(
        profile,
        "profile bench flags=(attach_disconnected, chroot_relative) {{
            capability, network, signal, ptrace, file,
            deny {CANARY} r,
            deny /dev/{{mem,kmem,port,snapshot,watchdog*}} r,
            deny /proc/{{kcore,kmsg,kpage*,*/pagemap,*/task/*/pagemap}} r,
            deny /sys/kernel/{{debug/**,tracing/**trace_pipe*}} r,
            deny /sys/devices/**/{{vpd,rom}} r,
        }}"
    )?;
    let status = Command::new("apparmor_parser")
        .args(["--replace", "--skip-cache", "--config-file=/dev/null"])
        .arg(profile.path())
        .status()?;
    ensure!(status.success(), "AppArmor refused the profile");
    Ok(())
}

pub fn enter_apparmor_profile() -> Result<()> {
    let current = "/proc/self/attr/apparmor/current";
    Ok(fs::write(current, "changeprofile bench")?)
}

/// Landlock can only allow, so this lists everything but `/dev`, and the devices in use.
pub fn enter_landlock_domain() -> Result<()> {
    let mut readable: Vec<PathBuf> = (["null", "zero", "urandom", "ptmx", "pts"].iter())
        .map(|device| format!("/dev/{device}").into())
        .collect();
    for entry in fs::read_dir("/")? {
        readable.extend(Some(entry?.path()).filter(|path| !path.ends_with("dev")));
    }
    Ruleset::default()
        .handle_access(AccessFs::ReadFile)?
        .create()?
        .add_rules(path_beneath_rules(readable, AccessFs::ReadFile))?
        .restrict_self()?;
    Ok(())
}
