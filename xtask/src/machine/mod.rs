//! A whole Debian system with systemd in QEMU, for what needs services and a disk of its own.
//!
//! It has no network, and nothing that it writes outlives it.

mod disk;

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::net::{UnixListener, UnixStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::debian::PackageBundle;

/// Without `tsc=reliable` the kernel falls back to an emulated timer chip, which is slow to read.
const KERNEL_ARGUMENTS: &str = "root=/dev/vda rw console=ttyS0 quiet panic=-1 oops=panic \
    mitigations=off init_on_alloc=0 nowatchdog no_timer_check cryptomgr.notests \
    tsc=reliable audit=0 systemd.unit=commands.service";
/// Ends each command's output, followed by its exit status.
const END: &str = "@@command-ended ";

pub struct Machine {
    qemu: QemuProcess,
    port: BufReader<UnixStream>,
}

struct QemuProcess {
    process: Child,
    dir: TempDir,
}

impl Machine {
    /// Boots a system that has these Debian `packages`, and sees the directory `payload` read-only
    /// as `/payload`. It is killed after `timeout`, whatever it is doing.
    pub fn boot(packages: &[&str], payload: &Path, timeout: Duration) -> Result<Self> {
        // The host's QEMU may be older than 8.1, which is stable only with all CPUs on one thread.
        let emulator = PackageBundle::fetch("qemu-system-x86")?;
        let system = disk::system(packages)?;
        let dir = TempDir::new()?;
        disk::from_dir(payload, &dir.path().join("payload.ext4"))?;
        let listener = UnixListener::bind(dir.path().join("commands"))?;
        let process = qemu(&emulator, &system, timeout)?
            .current_dir(&dir)
            .spawn()?;
        let mut qemu = QemuProcess { process, dir };

        listener.set_nonblocking(true)?;
        loop {
            if let Ok((port, _)) = listener.accept() {
                let port = BufReader::new(port);
                return Ok(Self { qemu, port });
            }
            ensure!(qemu.process.try_wait()?.is_none(), "QEMU did not start");
            sleep(Duration::from_millis(50));
        }
    }

    /// Runs a bash script as root, passes on each line of output, and returns whether it succeeded.
    pub fn run(&mut self, script: &str, mut each_line: impl FnMut(&str)) -> Result<bool> {
        let script = shlex::try_quote(script)?;
        let line = format!("bash -c {script} </dev/null; echo \"{END}$?\"\n");
        self.port.get_mut().write_all(line.as_bytes())?;
        for line in (&mut self.port).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            let Some((rest, status)) = line.split_once(END) else {
                each_line(&line);
                continue;
            };
            if !rest.is_empty() {
                each_line(rest);
            }
            return Ok(status == "0");
        }
        bail!("the guest crashed or ran out of time")
    }

    /// The file that the kernel's messages go to.
    pub fn console(&self) -> PathBuf {
        self.qemu.dir.path().join("console")
    }
}

impl Drop for QemuProcess {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            // `timeout` passes this signal on to QEMU, which it could not do with SIGKILL.
            let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
            let _ = self.process.wait();
        }
    }
}

fn qemu(emulator: &PackageBundle, system: &Path, timeout: Duration) -> Result<Command> {
    let root = system.join("root.ext4");
    let root = root.to_string_lossy().replace(',', ",,");
    let program = emulator.command("qemu-system-x86_64")?;
    // `timeout` bounds the guest even if xtask is killed.
    let mut command = Command::new("timeout");
    command
        .stdin(Stdio::null())
        .args(["--foreground", "--kill-after=5"])
        .arg(timeout.as_secs().to_string())
        .arg(program.get_program())
        .args(program.get_args())
        .arg("-L")
        .arg(emulator.root.join("usr/share/qemu"))
        .arg("-L")
        .arg(emulator.root.join("usr/share/seabios"))
        .args(["-accel", "tcg"])
        // A CPU without fast string moves: QEMU emulates those a byte at a time.
        .args(["-cpu", "Westmere,+rdrand", "-smp", "2"])
        .args(["-nic", "none", "-m", "4G"])
        .args(["-nodefaults", "-display", "none", "-no-reboot"])
        .args(["-serial", "file:console", "-append", KERNEL_ARGUMENTS])
        .arg("-kernel")
        .arg(system.join("vmlinuz"))
        .arg("-initrd")
        .arg(system.join("initrd.img"))
        .arg("-drive")
        .arg(format!("file={root},format=raw,if=virtio,snapshot=on"))
        .args([
            "-drive",
            "file=payload.ext4,format=raw,if=virtio,readonly=on",
        ])
        .args(["-device", "virtio-serial-pci,max_ports=2"])
        .args(["-chardev", "socket,id=commands,path=commands"])
        .args(["-device", "virtserialport,chardev=commands,name=commands"]);
    Ok(command)
}
