//! Control groups made for one test.

use std::{fs, path::PathBuf};

use super::{STEP_TIMEOUT, skip, wait::poll};
use crate::probe::Probe;

pub struct Cgroup(PathBuf);

impl Cgroup {
    /// Makes `path`, which starts at the root of the v2 hierarchy.
    pub fn new(path: &str) -> Self {
        let mounts = procfs::mounts().unwrap();
        let Some(root) = mounts.iter().find(|mount| mount.fs_vfstype == "cgroup2") else {
            skip("cgroup v2 is not mounted")
        };
        let dir = PathBuf::from(format!("{}{path}", root.fs_file));
        fs::create_dir(&dir).unwrap();
        Self(dir)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn limit_memory(&self, bytes: u64) {
        fs::write(self.0.with_file_name("cgroup.subtree_control"), "+memory").unwrap();
        fs::write(self.file("memory.max"), bytes.to_string()).unwrap();
    }

    pub fn admit(&self, probe: &Probe) {
        fs::write(self.file("cgroup.procs"), probe.pid.to_string()).unwrap();
    }

    /// An untagged probe inside this cgroup.
    pub fn probe(&self) -> Probe {
        let probe = Probe::unguarded();
        self.admit(&probe);
        probe
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        poll(STEP_TIMEOUT, || fs::remove_dir(&self.0).ok());
    }
}
