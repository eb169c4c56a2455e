//! Which program runs on which LSM hook, and the BTF ids of all the functions that are attached to.

use std::collections::HashMap;

use guard_error::Failure;

use crate::{
    btf::Btf,
    host,
    read_operations::{CounterProgram, OPERATIONS},
};

/// A program for an LSM hook.
pub struct LsmProgram {
    pub program: &'static str,
    pub lsm: &'static str,
    /// The function to attach to where BPF LSM is off.
    pub fallback: &'static str,
    /// Whether it can fail the call, and so needs `fmod_ret` instead of `fentry` in the fallback.
    pub refuses: bool,
}

macro_rules! lsm_program {
    ($program:literal, $lsm:literal, $fallback:literal, $refuses:literal) => {
        LsmProgram {
            program: $program,
            lsm: concat!("bpf_lsm_", $lsm),
            fallback: concat!("security_", $fallback),
            refuses: $refuses,
        }
    };
}

pub const OPEN: LsmProgram = lsm_program!("rg_open", "file_open", "file_open", true);
pub const READ: LsmProgram = lsm_program!("rg_read", "file_permission", "file_permission", true);
pub const CLOSE: LsmProgram = lsm_program!("rg_close", "file_free_security", "file_free", false);
pub const FORK: LsmProgram = lsm_program!("rg_fork", "task_alloc", "task_alloc", true);
pub const EXIT: LsmProgram = lsm_program!("rg_exit", "task_free", "task_free", false);
pub const EXEC: LsmProgram = lsm_program!(
    "rg_exec",
    "bprm_committed_creds",
    "bprm_committed_creds",
    false
);
pub const TICKETS: &str = "security_task_prctl";
pub const TASK_ITERATOR: &str = "bpf_iter_task";

/// The ids of the kernel functions that a program may attach to, by name.
#[derive(Clone)]
pub struct KernelFunctions(HashMap<&'static str, Vec<u32>>);

impl KernelFunctions {
    pub fn find(btf: &Btf) -> Self {
        let hooks = [OPEN, READ, CLOSE, FORK, EXIT, EXEC]
            .into_iter()
            .flat_map(|it| [it.lsm, it.fallback])
            .chain([TICKETS, TASK_ITERATOR])
            .map(|name| (name, btf.function(name).into_iter().collect()));
        let programs = (OPERATIONS.iter().flat_map(|operation| operation.programs))
            .map(|it| (it.function, btf.functions(it.function, it.prototype)));
        Self(hooks.chain(programs).collect())
    }

    pub fn offers_lsm(&self) -> bool {
        self.id(EXIT.lsm).is_ok()
    }

    pub fn id(&self, name: &str) -> Result<u32, Failure> {
        (self.0.get(name).and_then(|ids| ids.first().copied()))
            .ok_or_else(|| host::missing_function(name))
    }

    /// Each of these programs with each function that has the right name and prototype, in order.
    pub fn candidates(
        &self,
        programs: &'static [CounterProgram],
    ) -> Vec<(&'static CounterProgram, u32)> {
        let with_ids = |program: &'static CounterProgram| {
            let ids = self.0.get(program.function).into_iter().flatten();
            ids.map(move |&id| (program, id))
        };
        programs.iter().flat_map(with_ids).collect()
    }
}
