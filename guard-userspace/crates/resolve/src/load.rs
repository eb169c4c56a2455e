//! Loads the policies that files and directories hold.

use std::path::{Path, PathBuf};

use guard_error::Failure;
use guard_linux::user;
use guard_policy::{Checks, Diagnostics, Host, Loaded, Parser, builtin, limits::MAX_TOTAL_BYTES};

use crate::{devices, policy_files};

const THIS_HOST: Host = Host {
    has_user: |name| user::id_of(name).is_some(),
    has_directory: |path| Path::new(path).is_dir(),
    devices: devices::inventory,
};

/// Loads files and folders; with none, the built-in policy `default`.
pub fn load(paths: &[PathBuf]) -> Result<Loaded, Diagnostics> {
    if paths.is_empty() {
        return builtin::DEFAULT.parse();
    }
    load_with(false, paths, Occasion::Other)
}

/// Like [`load`], for a guard that is starting with nothing in force to fall back on.
pub fn load_at_start(paths: &[PathBuf]) -> Result<Loaded, Diagnostics> {
    if paths.is_empty() {
        return load(paths);
    }
    load_with(false, paths, Occasion::Start)
}

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    Start,
    Other,
}

/// Like [`load`], and also warns of a policy that selects nothing.
pub fn check(paths: &[PathBuf]) -> Result<Loaded, Diagnostics> {
    load_with(true, paths, Occasion::Other)
}

fn load_with(
    expects_workloads: bool,
    paths: &[PathBuf],
    occasion: Occasion,
) -> Result<Loaded, Diagnostics> {
    let mut parser = Parser::new(Checks {
        expects_workloads,
        host: Some(THIS_HOST),
    });
    if let Err(failure) = read_files(&mut parser, paths, occasion) {
        parser.diagnostics().fail(failure);
    }
    let mut loaded = parser.finish()?;
    if loaded.policies.is_empty() {
        let nothing = |cause| Failure::new("policy.empty", cause, "write a ReadPolicy in one");
        if occasion != Occasion::Start {
            loaded.warnings.fail(nothing("no file holds a policy"));
            return Err(loaded.warnings);
        }
        (loaded.warnings).note(nothing(
            "no file holds a policy, so the built-in one stands in",
        ));
        loaded.policies = builtin::DEFAULT.parse()?.policies;
    }
    Ok(loaded)
}

/// Whether a file in a folder has been switched off. One that is blank may be half
/// written, which matters only while there are rules in force for it to lift.
fn is_switched_off(text: &str, occasion: Occasion) -> bool {
    let mut lines = text
        .trim_start_matches('\u{feff}')
        .split(['\n', '\r'])
        .map(str::trim);
    lines.all(|line| matches!(line, "" | "---") || line.starts_with('#'))
        && (text.contains('#') || occasion == Occasion::Start)
}

fn read_files(parser: &mut Parser, paths: &[PathBuf], occasion: Occasion) -> Result<(), Failure> {
    let mut total_bytes = 0;
    for path in policy_files::find(paths)? {
        let text = policy_files::read(&path)?;
        total_bytes += text.len();
        if total_bytes > MAX_TOTAL_BYTES {
            let cause = format!(
                "the policy files add up to more than {} MiB",
                MAX_TOTAL_BYTES >> 20
            );
            return Err(Failure::new("policy.too-large", cause, "load fewer files"));
        }
        let origin = policy_files::origin(&path);
        if !paths.contains(&path) && is_switched_off(&text, occasion) {
            let cause = format!("{origin} holds no policy, and is left out");
            let cure = "to silence this, remove it or give it another ending";
            parser
                .diagnostics()
                .note(Failure::new("policy.empty", cause, cure));
            continue;
        }
        parser.add(&origin, &text);
        if parser.is_past_a_limit() {
            break;
        }
    }
    Ok(())
}
