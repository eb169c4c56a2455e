//! `readguard uninstall-hook`: the Helm chart's pre-delete hook.

use std::time::Duration;

use guard_containers::kubernetes;
use tokio::runtime::Builder;

use super::flags;
use crate::logging;

/// Ask every guard in the cluster to unload, and wait until each has
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Args {
    /// How long to wait for the guards
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = flags::duration)]
    timeout: Duration,
    /// The labels of the guards' pods
    #[arg(long, value_name = "LABELS")]
    selector: String,
    /// The namespace of the guards' pods
    #[arg(long, env = "POD_NAMESPACE")]
    namespace: String,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let _log = logging::for_daemon()?;
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let unload = kubernetes::unload_everywhere(&args.namespace, &args.selector, args.timeout);
    runtime.block_on(unload)?;
    Ok(())
}
