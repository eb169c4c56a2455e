//! What the reconciler asks of the kernel.

use std::{collections::HashMap, io, path::PathBuf};

use anyhow::Result;
use guard_bpf::Guard;
use guard_common::matcher::subject::Selection;
use guard_containers::workloads::cgroups;
use guard_policy::tables::Compiled;

pub trait Kernel {
    /// How many times the policies have been replaced, by this guard and by those before it.
    fn generation(&self) -> u64;

    /// Attaches and proves the counters that caps on these meters need.
    fn provide_meters(&mut self, meters: u64) -> Result<()>;

    /// Replaces the policies and every selection. On an error, what was in force still is.
    fn apply(&mut self, compiled: &Compiled, facts: Vec<(u64, Selection)>) -> Result<()>;

    /// Sets or removes what one pod or container selects, and says whether there was room.
    fn select(&mut self, key: u64, selection: Option<Selection>) -> bool;

    /// The cgroup of each pod and container, by its key.
    fn cgroups(&self) -> io::Result<HashMap<u64, PathBuf>>;
}

impl Kernel for Guard {
    fn generation(&self) -> u64 {
        self.generation()
    }

    fn provide_meters(&mut self, meters: u64) -> Result<()> {
        self.provide_meters(meters)
    }

    fn apply(&mut self, compiled: &Compiled, facts: Vec<(u64, Selection)>) -> Result<()> {
        self.apply(compiled, facts)
    }

    fn select(&mut self, key: u64, selection: Option<Selection>) -> bool {
        let Some(selection) = selection else {
            self.forget(key);
            return true;
        };
        self.select(key, selection).is_ok()
    }

    fn cgroups(&self) -> io::Result<HashMap<u64, PathBuf>> {
        cgroups::scan()
    }
}
