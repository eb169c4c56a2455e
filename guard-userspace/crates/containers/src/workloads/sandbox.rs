//! Tells when a workload reads another kernel's `/proc` and `/dev`, which the hooks never see.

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
    /// Its runtime's name gives it away, even before it starts.
    Named(String),
    Gvisor,
    VirtualMachine,
    /// It runs, yet none of its processes is in its cgroup. Kata can leave its hypervisor outside.
    Elsewhere,
}

impl Sandbox {
    pub fn named(runtime: &str) -> Option<Self> {
        (RUNTIMES.iter().any(|known| runtime.contains(known)))
            .then(|| Self::Named(runtime.to_owned()))
    }

    /// Looks at what runs in a cgroup. A process can block whoever reads its command line.
    pub fn in_cgroup(cgroup: &Path, names_runtime: bool) -> Option<Self> {
        let (pids, threads) = (
            cgroups::processes(cgroup).ok()?,
            cgroups::threads(cgroup).ok()?,
        );
        let folder = |id: &u32| Path::new("/proc").join(id.to_string());
        // A hypervisor may lend the cgroup the threads of its virtual CPUs, and no more.
        let is_empty = pids.is_empty() && cgroup.exists();
        let members = if is_empty { &threads } else { &pids };
        (members.iter().find_map(|id| Self::run_by(&folder(id))))
            .or((is_empty && names_runtime).then_some(Self::Elsewhere))
    }

    fn run_by(folder: &Path) -> Option<Self> {
        let process = Process::new_with_root(folder.to_owned()).ok()?;
        // A runtime starts a sandbox beside us or as a container's first process. One that the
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

    /// Judges a made-up directory of `/proc`.
    fn judge(ids: &str, command: &str, descriptor: &str) -> Option<Sandbox> {
        let proc = tempfile::tempdir().unwrap();
        let folder = proc.path().join("70");
        fs::create_dir_all(folder.join("fd")).unwrap();
        let own = fs::read_to_string("/proc/self/status").unwrap();
        let others = own.lines().filter(|line| !line.starts_with("NSpid:"));
        let status = format!("{}\nNSpid:\t{ids}\n", others.collect::<Vec<_>>().join("\n"));
        fs::write(folder.join("status"), status).unwrap();
        fs::write(folder.join("cmdline"), command.replace(' ', "\0")).unwrap();
        symlink(descriptor, folder.join("fd/3")).unwrap();
        Sandbox::run_by(&folder)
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
    fn a_sandbox_is_told_by_what_it_is_and_by_who_started_it() {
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
                &judge(ids, command, descriptor),
                expected,
                "{ids} {command}"
            );
        }
    }
}
