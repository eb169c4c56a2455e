//! The error of a command that needs a running guard, and finds none.

use std::path::Path;

use guard_bpf::{
    pins::Pins,
    switch::{self, Activity},
};
use guard_error::Failure;

pub fn not_running(state_dir: &Path) -> Failure {
    // Only root can see the hooks, but anyone can see that a guard has run here.
    let is_guess = state_dir.exists() && !rustix::process::geteuid().is_root();
    let leftover = match (switch::activity(state_dir), Pins::of(state_dir).exist()) {
        (Some(Activity::Paused), _) => {
            "; its hooks are PAUSED, so nothing is refused until `readguard resume`"
        }
        (Some(Activity::Enforcing), true) => {
            "; what `--persist` pinned stays in force until `readguard unload`"
        }
        (Some(Activity::Enforcing), false) => {
            " that can be reached: one has lost its socket, and still enforces"
        }
        (None, true) => "; `--persist` has left pins, which `readguard unload` removes",
        (None, false) if is_guess && !switch::is_pause_noted(state_dir) => {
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
