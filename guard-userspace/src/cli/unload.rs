//! `readguard unload`: removes what `--persist` left in the kernel.

use std::io::{self, Write};

use guard_bpf::{pause, pins::Pins};
use guard_control::state_dir::{self, StateDir};
use guard_linux::host;

use super::flags::{BpffsArg, StateDirArg};

/// Remove what --persist left in the kernel; stop the guard first
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  sudo systemctl disable --now readguard && sudo readguard unload")]
pub struct Args {
    /// Where a guard is running, leave it alone and exit 0
    #[arg(long)]
    if_stopped: bool,

    #[command(flatten)]
    bpffs: BpffsArg,

    #[command(flatten)]
    state_dir: StateDirArg,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    host::require_sys_admin()?;
    args.bpffs.mount();
    let state_dir = &args.state_dir.path;
    // The lock keeps a guard from starting meanwhile.
    let reservation = (state_dir.exists().then(|| StateDir::reserve(state_dir))).transpose()?;
    if let Some(None) = reservation {
        let cause = format!("a guard is running on {}", state_dir.display());
        if !args.if_stopped {
            return Err(state_dir::already_running(cause).into());
        }
        writeln!(io::stdout(), "{cause}, and is left alone")?;
        return Ok(());
    }
    let pins = Pins::of(state_dir);
    let outcome = if pins.exist() {
        "unloaded: nothing of this guard is left in the kernel"
    } else {
        "nothing is pinned for this state directory"
    };
    pins.unload()?;
    // A later guard must not start paused by surprise.
    pause::resume(state_dir)?;
    writeln!(io::stdout(), "{outcome}")?;
    Ok(())
}
