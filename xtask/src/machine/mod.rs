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

use crate::debian::Bundle;

/// Without `tsc=reliable` the kernel falls back to an emulated timer chip, which is slow to read.
const KERNEL_ARGUMENTS: &str = "root=/dev/vda rw console=ttyS0 quiet panic=-1 oops=panic \
    mitigations=off init_on_alloc=0 nowatchdog no_timer_check cryptomgr.notests \
    tsc=reliable audit=0 systemd.unit=commands.service";
/// Ends each command's output, followed by its exit status.
const END: &str = "@@command-ended ";

pub struct Spec<'a> {
    /// Debian packages to install beside systemd and the kernel.
    pub packages: &'a [&'a str],
    /// A folder that the guest sees, read-only, as `/payload`.
    pub payload: &'a Path,
    pub memory_mib: u32,
    /// The guest is ended after this long, whatever it is doing.
    pub timeout: Duration,
}

pub struct Machine {
    qemu: Qemu,
    port: BufReader<UnixStream>,
}

struct Qemu {
    process: Child,
    folder: TempDir,
}

impl Machine {
    pub fn boot(spec: &Spec) -> Result<Self> {
        // The host's may be older than 8.1, which can give a guest only one core and keep it stable.
        let emulator = Bundle::fetch("qemu-system-x86")?;
        let system = disk::system(spec.packages)?;
        let folder = TempDir::new()?;
        disk::from_folder(spec.payload, &folder.path().join("payload.ext4"))?;
        let listener = UnixListener::bind(folder.path().join("commands"))?;
        let process = qemu(&emulator, spec, &system)?
            .current_dir(&folder)
            .spawn()?;
        let mut qemu = Qemu { process, folder };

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

    /// Runs a bash script as root, hands on each line as it comes, and tells whether it succeeded.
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
        self.qemu.folder.path().join("console")
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            // `timeout` passes this signal on to QEMU, which it could not do with SIGKILL.
            let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
            let _ = self.process.wait();
        }
    }
}

fn qemu(emulator: &Bundle, spec: &Spec, system: &Path) -> Result<Command> {
    let root = system.join("root.ext4");
    let root = root.to_string_lossy().replace(',', ",,");
    let program = emulator.command("qemu-system-x86_64")?;
    // `timeout` bounds the guest even if xtask is killed.
    let mut command = Command::new("timeout");
    command
        .stdin(Stdio::null())
        .args(["--foreground", "--kill-after=5"])
        .arg(spec.timeout.as_secs().to_string())
        .arg(program.get_program())
        .args(program.get_args())
        .arg("-L")
        .arg(emulator.root.join("usr/share/qemu"))
        .arg("-L")
        .arg(emulator.root.join("usr/share/seabios"))
        .args(["-accel", "tcg"])
        // A CPU without fast string moves: QEMU emulates those a byte at a time.
        .args(["-cpu", "Westmere,+rdrand", "-smp", "2"])
        .args(["-nic", "none", "-m", &spec.memory_mib.to_string()])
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
