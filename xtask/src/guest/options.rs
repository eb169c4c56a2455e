//! What to boot, and the command to run in it.

use std::{ffi::OsString, path::PathBuf};

use super::kernel::GuestKernel;

const DEFAULT_MEMORY: u32 = 3072;
const DEFAULT_TIMEOUT: u64 = 600;

#[derive(Clone, clap::Args)]
pub struct Guest {
    /// The kernel to boot
    #[arg(long, value_enum, default_value_t)]
    pub kernel: GuestKernel,
    /// Leave `bpf` out of the active LSMs, as Ubuntu does
    #[arg(long)]
    pub no_bpf_lsm: bool,
    /// How cgroups are mounted
    #[arg(long, value_enum, default_value_t)]
    pub cgroups: Cgroups,
    /// More kernel arguments
    #[arg(
        long,
        value_name = "ARGS",
        default_value = "",
        hide_default_value = true
    )]
    pub append: String,
    /// The guest's memory
    #[arg(long, value_name = "MB", default_value_t = DEFAULT_MEMORY)]
    pub memory: u32,
    /// End the guest after this long, with status 124
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_TIMEOUT)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    pub timeout: u64,
    /// Use KVM instead of emulation
    #[arg(long)]
    pub kvm: bool,
    /// Give it one CPU, and a clock that advances 1 ns for each instruction and skips idle time
    #[arg(long, conflicts_with = "kvm")]
    pub count_instructions: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Cgroups {
    /// Only cgroup v2
    #[default]
    V2,
    /// v1 controllers, and v2 at /sys/fs/cgroup/unified
    Hybrid,
    /// Only cgroup v1
    V1,
}

/// A command for a guest to run as root.
pub struct GuestCommand {
    pub command: Vec<OsString>,
    pub env: Vec<(&'static str, OsString)>,
    pub dir: PathBuf,
}

impl Guest {
    pub fn new(kernel: GuestKernel) -> Self {
        Self {
            kernel,
            no_bpf_lsm: false,
            cgroups: Cgroups::default(),
            append: String::new(),
            memory: DEFAULT_MEMORY,
            timeout: DEFAULT_TIMEOUT,
            kvm: false,
            count_instructions: false,
        }
    }
}
