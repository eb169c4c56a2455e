//! What the reconciler needs from the kernel, as a trait so that tests can fake it.

use std::{collections::HashMap, io, path::PathBuf};

use anyhow::Result;
use guard_bpf::BpfGuard;
use guard_common::matcher::selection::Selection;
use guard_containers::workloads::cgroups;
use guard_policy::tables::Compiled;

pub trait KernelOps {
    /// How many times the policies have been replaced, by this guard and by those before it.
    fn generation(&self) -> u64;

    /// Attaches and tests the read counters in this bit set.
    fn provide_counters(&mut self, counters: u64) -> Result<()>;

    /// Replaces the policies and every selection. On an error, what was in force still is.
    fn apply(&mut self, compiled: &Compiled, selections: Vec<(u64, Selection)>) -> Result<()>;

    /// Sets or removes what one pod or container selects, and says whether there was room.
    fn select(&mut self, key: u64, selection: Option<Selection>) -> bool;

    /// The cgroup of each pod and container, by its key.
    fn cgroups(&self) -> io::Result<HashMap<u64, PathBuf>>;
}

impl KernelOps for BpfGuard {
    fn generation(&self) -> u64 {
        self.generation()
    }

    fn provide_counters(&mut self, counters: u64) -> Result<()> {
        self.attach_counters(counters)
    }

    fn apply(&mut self, compiled: &Compiled, selections: Vec<(u64, Selection)>) -> Result<()> {
        self.apply(compiled, selections)
    }

    fn select(&mut self, key: u64, selection: Option<Selection>) -> bool {
        let Some(selection) = selection else {
            self.unselect(key);
            return true;
        };
        self.select(key, selection).is_ok()
    }

    fn cgroups(&self) -> io::Result<HashMap<u64, PathBuf>> {
        cgroups::scan()
    }
}
