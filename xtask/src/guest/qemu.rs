//! QEMU's command line.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use super::{kernel::KernelFiles, options::Guest};
use crate::{arch::Arch, host, process::CommandExt};

/// An oops ends the guest, so that it cannot pass unseen. The other arguments shorten an
/// emulated boot.
const KERNEL_ARGUMENTS: &str = "quiet panic=-1 oops=panic mitigations=off init_on_alloc=0 \
    nowatchdog no_timer_check cryptomgr.notests random.trust_cpu=on";
/// As on Ubuntu, BPF LSM is built in but inactive unless `bpf` is added to this list.
const OTHER_LSMS: &str = "landlock,lockdown,yama,apparmor";

pub fn program(arch: Arch) -> Result<PathBuf> {
    let package = match arch {
        Arch::X86_64 => "qemu-system-x86",
        Arch::Arm64 => "qemu-system-arm",
    };
    host::require(&format!("qemu-system-{}", arch.name()), package)
}

/// The value of `-accel` for emulation.
///
/// With a thread for each CPU, QEMU before 8.1 can run stale code while the
/// kernel attaches a hook, and the guest dies of `Oops: int3`.
fn emulator(arch: Arch) -> Result<&'static str> {
    let banner = Command::new(program(arch)?).arg("--version").text()?;
    Ok(if version(&banner) >= Some((8, 1)) {
        "tcg"
    } else {
        "tcg,thread=single"
    })
}

fn version(banner: &str) -> Option<(u32, u32)> {
    let mut numbers = banner.split_once("version ")?.1.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// Starts in `dir`, which holds `initramfs` and receives `console` and `status`.
pub fn command(guest: &Guest, files: &KernelFiles, dir: &Path) -> Result<Command> {
    let arch = guest.kernel.arch();
    let (machine, cpu, console) = match arch {
        // A CPU without fast string moves: QEMU emulates those a byte at a time.
        Arch::X86_64 => ("pc", "Westmere,+rdrand", "ttyS0"),
        Arch::Arm64 => ("virt", "cortex-a72", "ttyAMA0"),
    };
    let (accelerator, cpu) = if guest.kvm {
        ("kvm", "host")
    } else if guest.count_instructions {
        ("tcg,thread=single", cpu)
    } else {
        (emulator(arch)?, cpu)
    };
    let cpus: &[&str] = match guest.count_instructions {
        true => &["-smp", "1", "-icount", "shift=0,sleep=off"],
        false => &["-smp", "2"],
    };
    let bpf = if guest.no_bpf_lsm { "" } else { ",bpf" };

    // `timeout` bounds the guest even if xtask is killed.
    let mut command = Command::new("timeout");
    command
        .current_dir(dir)
        .args(["--foreground", "--signal=KILL", &guest.timeout.to_string()])
        .arg(program(arch)?)
        .args(["-accel", accelerator, "-nic", "none"])
        .args(["-machine", machine, "-cpu", cpu])
        .args(cpus)
        .args(["-m", &guest.memory.to_string()])
        .args(["-nodefaults", "-display", "none", "-no-reboot"])
        .args(["-serial", "file:console", "-initrd", "initramfs", "-kernel"])
        .arg(&files.image)
        .arg("-append")
        .arg(format!(
            "console={console} {KERNEL_ARGUMENTS} lsm={OTHER_LSMS}{bpf} {}",
            guest.append
        ))
        .arg("-virtfs")
        .arg("local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap")
        .args(["-device", "virtio-serial-pci,max_ports=4"]);
    for (port, path) in [
        ("stdout", "/dev/stdout"),
        ("stderr", "/dev/stderr"),
        ("status", "status"),
    ] {
        command
            .args(["-chardev", &format!("file,id={port},path={path}")])
            .args([
                "-device",
                &format!("virtserialport,chardev={port},name={port}"),
            ]);
    }
    Ok(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_read_as_numbers() {
        assert_eq!(
            version("QEMU emulator version 10.0.2 (Debian 1:10.0.2+ds-2)"),
            Some((10, 0))
        );
        assert_eq!(version("something else"), None);
    }
}
