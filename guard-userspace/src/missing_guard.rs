//! What can be said when no guard answers: whether one should, and what it has left in force.

use std::path::Path;

use guard_bpf::{pause, pause::HookActivity, pins::Pins};
use guard_control::state_dir;
use guard_error::Failure;

/// Where the packaged service keeps its policies.
const INSTALLED_POLICIES: &str = "/etc/readguard/policies";

/// Whether a guard has run here, or is installed. Only root can see the pins.
pub fn is_expected(state_dir: &Path) -> bool {
    Pins::of(state_dir).exist()
        || state_dir::has_been_used(state_dir)
        || state_dir == Path::new(state_dir::DEFAULT) && Path::new(INSTALLED_POLICIES).exists()
}

/// The error of a command that needs a running guard.
pub fn not_running(state_dir: &Path) -> Failure {
    // Only root can see the LSM hooks, but anyone can see that a guard has run here.
    let is_guess = state_dir.exists() && !rustix::process::geteuid().is_root();
    let leftover = match (pause::activity(state_dir), Pins::of(state_dir).exist()) {
        (Some(HookActivity::Paused), _) => {
            "; its hooks are PAUSED, so nothing is refused until `readguard resume`"
        }
        (Some(HookActivity::Enforcing), true) => {
            "; what `--persist` pinned stays in force until `readguard unload`"
        }
        (Some(HookActivity::Enforcing), false) => {
            " that can be reached: one has lost its socket, and still enforces"
        }
        (None, true) => "; `--persist` has left pins, which `readguard unload` removes",
        (None, false) if is_guess && !pause::is_pause_saved(state_dir) => {
            "; if the last one had `--persist`, its rules stay in force until `readguard unload`"
        }
        (None, false) => "",
    };
    Failure::new(
        "guard.not-running",
        format_args!("no guard is running on {}{leftover}", state_dir.display()),
        "start one with `sudo readguard run`, or give `--state-dir` the directory that it uses",
    )
}
