//! Detects sandboxes such as gVisor and Kata. A workload in one reads another kernel's `/proc` and
//! `/dev`, which the LSM hooks never see.

use std::{io::Read, path::Path};

use guard_error::Failure;
use procfs::process::{FDTarget, Process};

use super::cgroups;

const RUNTIMES: [&str; 5] = ["gvisor", "runsc", "kata", "firecracker", "krun"];
/// gVisor gives its kernel this name, whatever its binary or its handler is called.
const GVISOR: &[u8] = b"runsc-sandbox\0";
/// The anonymous inodes of a machine under KVM, and under Microsoft's hypervisor.
const MACHINES: [&str; 2] = ["kvm-vm", "mshv_partition"];

#[derive(Clone, Debug, PartialEq)]
pub enum Sandbox {
    /// Its runtime's name shows it, even before it starts.
    Named(String),
    Gvisor,
    VirtualMachine,
    /// It runs, yet none of its processes is in its cgroup. Kata can leave its hypervisor outside.
    Elsewhere,
}

impl Sandbox {
    pub(super) fn named(runtime: &str) -> Option<Self> {
        (RUNTIMES.iter().any(|known| runtime.contains(known)))
            .then(|| Self::Named(runtime.to_owned()))
    }

    /// Looks at what runs in a cgroup. This can block: a process can stall any reader of its `cmdline`.
    pub fn in_cgroup(cgroup: &Path, has_custom_runtime: bool) -> Option<Self> {
        let pids = cgroups::processes(cgroup).ok()?;
        let threads = cgroups::threads(cgroup).ok()?;
        let dir = |id: &u32| Path::new("/proc").join(id.to_string());
        // A hypervisor may put only the threads of its virtual CPUs in the cgroup.
        let is_empty = pids.is_empty() && cgroup.exists();
        let members = if is_empty { &threads } else { &pids };
        (members.iter().find_map(|id| Self::in_process(&dir(id))))
            .or((is_empty && has_custom_runtime).then_some(Self::Elsewhere))
    }

    fn in_process(dir: &Path) -> Option<Self> {
        let process = Process::new_with_root(dir.to_owned()).ok()?;
        // A runtime starts a sandbox in our pid namespace, or as a container's pid 1. One that the
        // workload starts for itself leaves the rest of the workload guarded.
        if !matches!(process.status().ok()?.nspid?[..], [_] | [_, 1]) {
            return None;
        }
        let mut name = [0; GVISOR.len()];
        let read = process
            .open_relative("cmdline")
            .map(|mut file| file.read_exact(&mut name));
        if read.is_ok() && name == GVISOR {
            return Some(Self::Gvisor);
        }
        let is_machine = |target| matches!(target, FDTarget::AnonInode(kind) if MACHINES.contains(&kind.as_str()));
        (process.fd().ok()?.flatten().any(|fd| is_machine(fd.target)))
            .then_some(Self::VirtualMachine)
    }

    pub fn failure(&self) -> Failure {
        let place = match self {
            Self::Named(runtime) => &format!("under `{runtime}`"),
            Self::Gvisor => "under gVisor",
            Self::VirtualMachine => "in a virtual machine",
            Self::Elsewhere => "outside its own cgroup, and so in a sandbox",
        };
        Failure::new(
            "workload.sandboxed",
            format_args!("it runs {place}, whose /proc and /dev are not the host's"),
            "give it a memory limit, or run it under runc or crun",
        )
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    /// Looks at a made-up directory of `/proc`.
    fn detect(ids: &str, command: &str, descriptor: &str) -> Option<Sandbox> {
        let proc = tempfile::tempdir().unwrap();
        let dir = proc.path().join("70");
        fs::create_dir_all(dir.join("fd")).unwrap();
        let own = fs::read_to_string("/proc/self/status").unwrap();
        let others = own.lines().filter(|line| !line.starts_with("NSpid:"));
        let status = format!("{}\nNSpid:\t{ids}\n", others.collect::<Vec<_>>().join("\n"));
        fs::write(dir.join("status"), status).unwrap();
        fs::write(dir.join("cmdline"), command.replace(' ', "\0")).unwrap();
        symlink(descriptor, dir.join("fd/3")).unwrap();
        Sandbox::in_process(&dir)
    }

    #[test]
    fn a_runtime_that_leaves_the_cgroup_empty_runs_the_workload_elsewhere() {
        let cgroup = tempfile::tempdir().unwrap();
        assert_eq!(
            Sandbox::in_cgroup(cgroup.path(), true),
            Some(Sandbox::Elsewhere)
        );
        assert_eq!(Sandbox::in_cgroup(cgroup.path(), false), None);
        assert_eq!(Sandbox::in_cgroup(&cgroup.path().join("gone"), true), None);
        fs::write(
            cgroup.path().join("cgroup.procs"),
            std::process::id().to_string(),
        )
        .unwrap();
        assert_eq!(Sandbox::in_cgroup(cgroup.path(), true), None);
    }

    #[test]
    fn a_sandbox_is_detected_by_what_it_is_and_by_who_started_it() {
        let (gvisor, machine) = (Some(Sandbox::Gvisor), Some(Sandbox::VirtualMachine));
        for (ids, command, descriptor, expected) in [
            ("70\t1", "runsc-sandbox boot", "/dev/null", &gvisor),
            ("70", "vmm --api", "anon_inode:kvm-vm", &machine),
            ("70\t1", "", "anon_inode:kvm-vm", &machine),
            ("70\t1", "python3 agent.py", "/dev/kvm", &None),
            ("70\t1", "runsc-sandbox-tests all", "/dev/null", &None),
            ("70\t9", "qemu-system-x86_64", "anon_inode:kvm-vm", &None),
            ("70\t9\t1", "runsc-sandbox boot", "/dev/null", &None),
        ] {
            assert_eq!(
                &detect(ids, command, descriptor),
                expected,
                "{ids} {command}"
            );
        }
    }
}
