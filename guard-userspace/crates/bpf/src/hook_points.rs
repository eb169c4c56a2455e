//! Which program runs on which security hook, and the ids of all the functions that are hooked.

use std::collections::HashMap;

use guard_error::Failure;

use crate::{
    btf::Btf,
    counters::{Counter, OPERATIONS},
    host,
};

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
pub const FORK: Check = check("rg_fork", "bpf_lsm_task_alloc", "security_task_alloc", true);
pub const REST: [Check; 2] = [
    FORK,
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

/// The ids of the kernel functions that a hook may attach to, by name.
#[derive(Clone)]
pub struct Functions(HashMap<&'static str, Vec<u32>>);

impl Functions {
    pub fn find(btf: &Btf) -> Self {
        let checks = (FIRST.iter().chain(&REST).chain([&EXEC]))
            .flat_map(|check| [check.lsm, check.fallback])
            .chain([TICKETS, TASK_ITERATOR])
            .map(|name| (name, btf.function(name).into_iter().collect()));
        let counters = (OPERATIONS.iter().flat_map(|operation| operation.counters))
            .map(|it| (it.function, btf.functions(it.function, it.prototype)));
        Self(checks.chain(counters).collect())
    }

    pub fn offers_lsm(&self) -> bool {
        self.id(FIRST[0].lsm).is_ok()
    }

    pub fn id(&self, name: &str) -> Result<u32, Failure> {
        (self.0.get(name).and_then(|ids| ids.first().copied()))
            .ok_or_else(|| host::missing_function(name))
    }

    /// Every function that may be the one for each of these counters, in their order.
    pub fn candidates(&self, counters: &'static [Counter]) -> Vec<(&'static Counter, u32)> {
        let with_ids = |counter: &'static Counter| {
            let ids = self.0.get(counter.function).into_iter().flatten();
            ids.map(move |&id| (counter, id))
        };
        counters.iter().flat_map(with_ids).collect()
    }
}
