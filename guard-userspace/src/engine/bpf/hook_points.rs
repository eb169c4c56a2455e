//! Which program runs on which kernel function.

use std::{collections::HashMap, path::Path};

use guard_common::identity::Meter;

use super::{btf::Btf, host};
use crate::error::Failure;

/// A program for a security hook.
pub struct Check {
    pub program: &'static str,
    pub lsm: &'static str,
    pub fallback: &'static str,
    pub refuses: bool,
}

const fn check(
    program: &'static str,
    lsm: &'static str,
    fallback: &'static str,
    refuses: bool,
) -> Check {
    Check {
        program,
        lsm,
        fallback,
        refuses,
    }
}

/// What the proof of a denial needs. Slots are freed before any is taken.
pub const FIRST: [Check; 3] = [
    check("rg_exit", "bpf_lsm_task_free", "security_task_free", false),
    check(
        "rg_close",
        "bpf_lsm_file_free_security",
        "security_file_free",
        false,
    ),
    check("rg_open", "bpf_lsm_file_open", "security_file_open", true),
];
pub const REST: [Check; 2] = [
    check("rg_fork", "bpf_lsm_task_alloc", "security_task_alloc", true),
    check(
        "rg_read",
        "bpf_lsm_file_permission",
        "security_file_permission",
        true,
    ),
];
pub const EXEC: Check = check(
    "rg_exec",
    "bpf_lsm_bprm_committed_creds",
    "security_bprm_committed_creds",
    false,
);
pub const TICKETS: &str = "security_task_prctl";
pub const TASK_ITERATOR: &str = "bpf_iter_task";

const READ: &str = "rg_count_read";
const ITER: &str = "rg_count_iter";

/// A program, and the kernel function that it follows.
pub type Counter = (&'static str, &'static str);

/// One way in which a meter's files deliver bytes.
pub struct Operation {
    pub meter: Meter,
    /// The first that the kernel has is used. With none, a cap could not be kept.
    pub counters: &'static [Counter],
    /// A file that a kernel may be built without, and then needs no counter for.
    pub optional_file: Option<&'static str>,
}

const fn always(meter: Meter, counters: &'static [Counter]) -> Operation {
    Operation {
        meter,
        counters,
        optional_file: None,
    }
}

const fn with_file(file: &'static str, meter: Meter, counters: &'static [Counter]) -> Operation {
    Operation {
        meter,
        counters,
        optional_file: Some(file),
    }
}

#[rustfmt::skip]
pub const OPERATIONS: [Operation; 14] = [
    // On arm64, KVM has a `read_zero` too, so BTF describes neither.
    always(Meter::Zero, &[(READ, "read_zero"), ("rg_count_zero", "vfs_read")]),
    always(Meter::Zero, &[(ITER, "read_iter_zero")]),
    always(Meter::Random, &[(ITER, "random_read_iter"), (READ, "random_read")]),
    always(Meter::Random, &[(ITER, "urandom_read_iter"), (READ, "urandom_read")]),
    with_file("/proc/self/pagemap", Meter::Pagemap, &[(READ, "pagemap_read")]),
    with_file("/proc/kpagecount", Meter::PageFrames, &[(READ, "kpagecount_read")]),
    with_file("/proc/kpageflags", Meter::PageFrames, &[(READ, "kpageflags_read")]),
    with_file("/proc/kpagecgroup", Meter::PageFrames, &[(READ, "kpagecgroup_read")]),
    always(Meter::Seq, &[("rg_count_seq", "seq_read_iter")]),
    always(Meter::Kernfs, &[(ITER, "kernfs_fop_read_iter"), (READ, "kernfs_fop_read")]),
    always(Meter::Sysctl, &[(ITER, "proc_sys_read")]),
    always(Meter::ProcessMemory, &[(READ, "mem_read")]),
    always(Meter::ProcessMemory, &[(READ, "environ_read")]),
    always(Meter::ProcessMemory, &[(READ, "proc_pid_cmdline_read")]),
];

/// The ids of the kernel functions that a hook may attach to.
#[derive(Clone)]
pub struct Functions(HashMap<&'static str, u32>);

impl Functions {
    pub fn find(btf: &Btf) -> Self {
        let checks = FIRST
            .iter()
            .chain(&REST)
            .chain([&EXEC])
            .flat_map(|check| [check.lsm, check.fallback]);
        let operations = OPERATIONS
            .iter()
            .flat_map(|operation| operation.counters)
            .map(|&(_, name)| name);
        let names = checks.chain(operations).chain([TICKETS, TASK_ITERATOR]);
        Self(
            names
                .filter_map(|name| Some((name, btf.function(name)?)))
                .collect(),
        )
    }

    /// The counter for an operation; `None` if the kernel has no such file.
    pub fn counter(&self, operation: &Operation) -> Result<Option<Counter>, Failure> {
        let offered = operation
            .counters
            .iter()
            .find(|(_, name)| self.0.contains_key(name));
        if offered.is_none()
            && operation
                .optional_file
                .is_none_or(|file| Path::new(file).exists())
        {
            return Err(host::missing_function(operation.counters[0].1));
        }
        Ok(offered.copied())
    }

    pub fn offers_lsm(&self) -> bool {
        self.0.contains_key(FIRST[0].lsm)
    }

    pub fn id(&self, name: &str) -> Result<u32, Failure> {
        self.0
            .get(name)
            .copied()
            .ok_or_else(|| host::missing_function(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernel_with(names: &[&'static str]) -> Functions {
        Functions(names.iter().map(|&name| (name, 1)).collect())
    }

    #[test]
    fn a_missing_read_operation_is_replaced_or_refused_but_never_skipped() {
        let zero = |names| kernel_with(names).counter(&OPERATIONS[0]);
        assert_eq!(
            zero(&["read_zero", "vfs_read"]),
            Ok(Some((READ, "read_zero")))
        );
        assert_eq!(zero(&["vfs_read"]), Ok(Some(("rg_count_zero", "vfs_read"))));
        assert!(zero(&["read_iter_zero"]).is_err());
    }
}
