//! Throwaway QEMU guests, for kernels other than the host's and for work that could harm it.

mod initramfs;
mod kernel;
mod modules;
mod options;
mod qemu;

use std::{
    env,
    ffi::OsString,
    fs,
    io::{self, Write},
    path::Path,
    process::{Stdio, exit},
    time::Instant,
};

use anyhow::Result;
pub use kernel::{GuestKernel, busybox};
pub use options::{Cgroups, Guest, GuestCommand};

use crate::process::CommandExt;

/// The exit statuses of `timeout(1)`.
const TIMED_OUT: u8 = 124;
const CRASHED: u8 = 125;

impl Guest {
    /// Downloads everything that [`run`](Self::run) needs.
    pub fn prepare(&self) -> Result<()> {
        qemu::program(self.kernel.arch())?;
        busybox(self.kernel.arch())?;
        if !self.kernel.arch().is_native() {
            kernel::foreign_root(self.kernel.arch())?;
        }
        self.kernel.fetch().map(drop)
    }

    /// Boots, runs `job` while streaming its output, and returns its exit status.
    pub fn run(
        &self,
        job: &GuestCommand,
        out: impl Write + Send,
        mut err: impl Write,
    ) -> Result<u8> {
        let files = self.kernel.fetch()?;
        let dir = tempfile::tempdir()?;
        initramfs::write(&dir.path().join("initramfs"), self, &files, job)?;

        let mut qemu = qemu::command(self, &files, dir.path())?;
        let started = Instant::now();
        qemu.stdin(Stdio::null()).stream(out, &mut err)?;

        let status = fs::read_to_string(dir.path().join("status")).unwrap_or_default();
        if let Ok(status) = status.trim().parse() {
            return Ok(status);
        }
        print_console_tail(&dir.path().join("console"), &mut err)?;
        if started.elapsed().as_secs() >= self.timeout {
            writeln!(err, "error: the guest was ended after {} s", self.timeout)?;
            return Ok(TIMED_OUT);
        }
        writeln!(err, "error: the guest crashed or rebooted")?;
        Ok(CRASHED)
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
pub struct Args {
    #[command(flatten)]
    guest: Guest,
    /// The command, run as root in the current directory
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let job = GuestCommand {
            command: self.command,
            env: Vec::new(),
            dir: env::current_dir()?,
        };
        exit(self.guest.run(&job, io::stdout(), io::stderr())?.into())
    }
}
