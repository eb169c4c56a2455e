//! Loads the policies that files and directories hold.

use std::path::{Path, PathBuf};

use guard_error::Failure;
use guard_linux::user;
use guard_policy::{
    Diagnostics, HostQueries, LintOptions, Loaded, Parser, Severity, builtin,
    input_limits::MAX_TOTAL_BYTES,
};

use crate::{devices, policy_files};

const THIS_HOST: HostQueries = HostQueries {
    has_user: |name| user::id_of(name).is_some(),
    has_directory: |path| Path::new(path).is_dir(),
    devices: devices::inventory,
};

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Load,
    Start,
    Check,
}

/// Loads files and directories. With no path, it loads the built-in policy `default`.
pub fn load(paths: &[PathBuf]) -> Result<Loaded, Diagnostics> {
    load_for(Purpose::Load, paths)
}

/// Like [`load`], for a guard that is starting and has no earlier policies to keep in force.
/// If every file is disabled, it falls back on `default`.
pub fn load_at_start(paths: &[PathBuf]) -> Result<Loaded, Diagnostics> {
    load_for(Purpose::Start, paths)
}

/// Like [`load`], but has no default, and warns of a policy that has no `workloads`.
pub fn check(paths: &[PathBuf]) -> Result<Loaded, Diagnostics> {
    load_for(Purpose::Check, paths)
}

fn load_for(purpose: Purpose, paths: &[PathBuf]) -> Result<Loaded, Diagnostics> {
    if paths.is_empty() && purpose != Purpose::Check {
        return builtin::DEFAULT.parse();
    }
    let options = LintOptions {
        expects_workloads: purpose == Purpose::Check,
        host: Some(THIS_HOST),
    };
    let mut parser = Parser::new(options, builtin::INCLUDABLE);
    if let Err(failure) = read_files(&mut parser, paths, purpose) {
        parser.report(Severity::Error, failure);
    }
    let mut loaded = parser.finish()?;
    if loaded.policies.is_empty() {
        let empty = |cause| Failure::new("policy.empty", cause, "write a ReadPolicy in one");
        if purpose != Purpose::Start {
            (loaded.warnings).add(Severity::Error, empty("no file holds a policy"));
            return Err(loaded.warnings);
        }
        let warning = empty("no file holds a policy, so the built-in one stands in");
        loaded.warnings.add(Severity::Warning, warning);
        loaded.policies = builtin::DEFAULT.parse()?.policies;
    }
    Ok(loaded)
}

/// Whether a file holds only comments. A blank file may be half written, and to skip it in a
/// reload would lift its rules. So it counts as disabled only at start-up.
fn is_disabled(text: &str, purpose: Purpose) -> bool {
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']);
    (lines.map(str::trim)).all(|line| matches!(line, "" | "---") || line.starts_with('#'))
        && (text.contains('#') || purpose == Purpose::Start)
}

fn read_files(parser: &mut Parser, paths: &[PathBuf], purpose: Purpose) -> Result<(), Failure> {
    let mut total_bytes = 0;
    for path in policy_files::find(paths)? {
        let text = policy_files::read(&path)?;
        total_bytes += text.len();
        if total_bytes > MAX_TOTAL_BYTES {
            let most = MAX_TOTAL_BYTES >> 20;
            let cause = format!("the policy files add up to more than {most} MiB");
            return Err(Failure::new("policy.too-large", cause, "load fewer files"));
        }
        let origin = policy_files::origin(&path);
        // Only a file that was found in a directory may be skipped.
        if !paths.contains(&path) && is_disabled(&text, purpose) {
            let cause = format!("{origin} holds no policy, and is left out");
            let cure = "to silence this, remove it or give it another ending";
            parser.report(Severity::Warning, Failure::new("policy.empty", cause, cure));
            continue;
        }
        parser.add(&origin, &text);
        if parser.is_past_a_limit() {
            break;
        }
    }
    Ok(())
}
