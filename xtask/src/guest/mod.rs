//! Throwaway QEMU guests, for kernels other than the host's and for work that could harm it.

mod initramfs;
mod kernel;
mod modules;
pub mod qemu;

use std::{
    env,
    ffi::OsString,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::{ExitCode, Stdio},
    time::Instant,
};

use anyhow::Result;
pub use kernel::{Kernel, busybox};

use crate::process::CommandExt;

const DEFAULT_MEMORY: u32 = 3072;
const DEFAULT_TIMEOUT: u64 = 600;
/// The statuses of `timeout(1)`.
const TIMED_OUT: u8 = 124;
const DIED: u8 = 125;

#[derive(Clone, clap::Args)]
pub struct Guest {
    /// The kernel to boot
    #[arg(long, value_enum, default_value_t)]
    pub kernel: Kernel,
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

impl Cgroups {
    pub fn name(self) -> &'static str {
        match self {
            Self::V2 => "v2",
            Self::Hybrid => "hybrid",
            Self::V1 => "v1",
        }
    }
}

/// A command for a guest to run as root.
pub struct Job {
    pub command: Vec<OsString>,
    pub env: Vec<(&'static str, OsString)>,
    pub folder: PathBuf,
}

impl Guest {
    pub fn new(kernel: Kernel) -> Self {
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

    /// Fetches whatever [`run`](Self::run) would have to.
    pub fn prepare(&self) -> Result<()> {
        qemu::program(self.kernel.arch())?;
        busybox(self.kernel.arch())?;
        self.kernel.fetch().map(drop)
    }

    /// Boots, runs `job` while streaming its output, and returns its exit status.
    pub fn run(&self, job: &Job, out: impl Write + Send, mut err: impl Write) -> Result<u8> {
        let files = self.kernel.fetch()?;
        let folder = tempfile::tempdir()?;
        initramfs::write(&folder.path().join("initramfs"), self, &files, job)?;

        let mut qemu = qemu::command(self, &files, folder.path())?;
        let started = Instant::now();
        qemu.stdin(Stdio::null()).stream(out, &mut err)?;

        let status = fs::read_to_string(folder.path().join("status")).unwrap_or_default();
        if let Ok(status) = status.trim().parse() {
            return Ok(status);
        }
        print_console_tail(&folder.path().join("console"), &mut err)?;
        if started.elapsed().as_secs() >= self.timeout {
            writeln!(err, "error: the guest was ended after {} s", self.timeout)?;
            return Ok(TIMED_OUT);
        }
        writeln!(err, "error: the guest crashed or rebooted")?;
        Ok(DIED)
    }
}

fn print_console_tail(console: &Path, err: &mut impl Write) -> io::Result<()> {
    let console = fs::read(console).unwrap_or_default();
    let console = String::from_utf8_lossy(&console);
    let lines: Vec<_> = console.lines().collect();
    let tail = &lines[lines.len().saturating_sub(80)..];
    tail.iter()
        .try_for_each(|line| writeln!(err, "console: {line}"))
}

#[derive(clap::Args)]
pub struct Vm {
    #[command(flatten)]
    guest: Guest,
    /// The command, run as root in the current folder
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Vm {
    pub fn run(self) -> Result<ExitCode> {
        let job = Job {
            command: self.command,
            env: Vec::new(),
            folder: env::current_dir()?,
        };
        Ok(self.guest.run(&job, io::stdout(), io::stderr())?.into())
    }
}
