//! Attaches the programs that the policies in force need, and no others.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io::Read,
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
};

use anyhow::{Context, Result};
use aya_obj::generated::{
    bpf_attach_type::{self as AttachType, *},
    bpf_prog_type::*,
};
use guard_common::table::header;

use super::{
    hook_points::{Check, EXEC, FIRST, Functions, OPERATIONS, REST, TASK_ITERATOR, TICKETS},
    host,
    object::Programs,
    syscall::{self, Target},
};
use crate::control::status::Mechanism;

/// What a table asks of the hooks, from its header.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    pub meters: u64,
    pub selects: u64,
}

struct Attached {
    program: OwnedFd,
    link: OwnedFd,
}

pub struct Hooks {
    pub mechanism: Mechanism,
    programs: Programs,
    functions: Functions,
    /// By the function that they are attached to.
    attached: BTreeMap<&'static str, Attached>,
    iterators: HashMap<&'static str, OwnedFd>,
    pin_folder: Option<PathBuf>,
}

impl Hooks {
    /// Attaches just enough to find out whether `mechanism` refuses an open.
    pub fn try_out(programs: Programs, functions: Functions, mechanism: Mechanism) -> Result<Self> {
        let mut hooks = Self {
            mechanism,
            programs,
            functions,
            attached: BTreeMap::new(),
            iterators: HashMap::new(),
            pin_folder: None,
        };
        FIRST
            .iter()
            .try_for_each(|check| hooks.attach_check(check))?;
        hooks.attach("rg_ticket", TICKETS, BPF_TRACE_FENTRY)?;
        Ok(hooks)
    }

    /// Attaches whatever `needs` asks for and is not attached yet.
    pub fn provide(&mut self, needs: Needs) -> Result<()> {
        REST.iter().try_for_each(|check| self.attach_check(check))?;
        if needs.selects & header::SELECTS_EXECUTABLES != 0 {
            self.attach_check(&EXEC)?;
        }
        for operation in OPERATIONS
            .iter()
            .filter(|operation| needs.meters & operation.meter.bit() != 0)
        {
            if let Some((program, name)) = self.functions.counter(operation)? {
                self.attach(program, name, BPF_TRACE_FEXIT)?;
            }
        }
        Ok(())
    }

    /// Detaches what `needs` does not ask for.
    pub fn trim(&mut self, needs: Needs) -> Result<()> {
        let unmetered = OPERATIONS
            .iter()
            .filter(|operation| needs.meters & operation.meter.bit() == 0);
        let mut idle: Vec<_> = unmetered
            .flat_map(|operation| operation.counters)
            .map(|&(_, name)| name)
            .collect();
        if needs.selects & header::SELECTS_EXECUTABLES == 0 {
            idle.extend([EXEC.lsm, EXEC.fallback]);
        }
        for name in idle {
            if let (Some(_link), Some(folder)) = (self.attached.remove(name), &self.pin_folder) {
                fs::remove_file(folder.join(name))?;
            }
        }
        Ok(())
    }

    /// Makes every link, now and later, outlive this process.
    pub fn pin(&mut self, folder: PathBuf) -> Result<()> {
        for (name, attached) in &self.attached {
            syscall::pin(attached.link.as_fd(), &folder.join(name)).context("cannot pin a hook")?;
        }
        self.pin_folder = Some(folder);
        Ok(())
    }

    pub fn stop_pinning(&mut self) {
        self.pin_folder = None;
    }

    /// Runs an iterator program over every thread, and returns what it wrote.
    pub fn visit_threads(&mut self, name: &'static str) -> Result<Vec<u8>> {
        if !self.iterators.contains_key(name) {
            let function = self.functions.id(TASK_ITERATOR)?;
            let target = Target {
                program_type: BPF_PROG_TYPE_TRACING,
                attach_type: BPF_TRACE_ITER,
                function,
            };
            self.iterators
                .insert(name, self.programs.load(name, target)?);
        }
        let mut output = Vec::new();
        File::from(syscall::iterate(self.iterators[name].as_fd())?).read_to_end(&mut output)?;
        Ok(output)
    }

    /// How often the kernel skipped a program that was already running on that CPU.
    pub fn missed_calls(&self) -> u64 {
        let programs = self
            .attached
            .values()
            .map(|attached| attached.program.as_fd());
        programs
            .filter_map(|program| syscall::program_info(program).ok())
            .map(|info| info.recursion_misses)
            .sum()
    }

    /// The id of a program that logs through aya-log.
    pub fn logging_program(&self) -> Option<u32> {
        let open = [FIRST[2].lsm, FIRST[2].fallback]
            .iter()
            .find_map(|name| self.attached.get(name))?;
        syscall::program_info(open.program.as_fd())
            .ok()
            .map(|info| info.id)
    }

    fn attach_check(&mut self, check: &Check) -> Result<()> {
        match (self.mechanism, check.refuses) {
            (Mechanism::Lsm, _) => self.attach(check.program, check.lsm, BPF_LSM_MAC),
            (Mechanism::FmodRet, true) => {
                self.attach(check.program, check.fallback, BPF_MODIFY_RETURN)
            }
            (Mechanism::FmodRet, false) => {
                self.attach(check.program, check.fallback, BPF_TRACE_FENTRY)
            }
        }
    }

    fn attach(&mut self, program: &str, name: &'static str, attach_type: AttachType) -> Result<()> {
        if self.attached.contains_key(name) {
            return Ok(());
        }
        let program_type = if attach_type == BPF_LSM_MAC {
            BPF_PROG_TYPE_LSM
        } else {
            BPF_PROG_TYPE_TRACING
        };
        let target = Target {
            program_type,
            attach_type,
            function: self.functions.id(name)?,
        };
        let program = self.programs.load(program, target)?;
        tracing::debug!("attaching to {name}");
        let link =
            syscall::attach(program.as_fd()).map_err(|error| host::attach_failure(name, &error))?;
        if let Some(folder) = &self.pin_folder {
            syscall::pin(link.as_fd(), &folder.join(name)).context("cannot pin a hook")?;
        }
        self.attached.insert(name, Attached { program, link });
        Ok(())
    }
}
