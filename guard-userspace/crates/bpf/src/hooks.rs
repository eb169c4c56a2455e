//! The programs that are attached, and their pins.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io::{self, Read},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result};
use aya_obj::generated::{
    bpf_attach_type::{self as AttachType, *},
    bpf_prog_type::*,
};
use guard_control::status::Mechanism;
use guard_linux::file::unless_gone;

use crate::{
    counters::Counter,
    hook_points::{Check, EXEC, FIRST, FORK, Functions, REST, TASK_ITERATOR, TICKETS},
    host,
    object::Programs,
    syscall,
    syscall::Target,
};

/// A program that visits every thread. With many threads that is slow, so any of ours can run it.
#[derive(Clone)]
pub struct Visitor(Arc<OwnedFd>);

impl Visitor {
    /// Returns what the program wrote.
    pub fn visit(&self) -> io::Result<Vec<u8>> {
        let mut output = Vec::new();
        File::from(syscall::iterate(self.0.as_fd())?).read_to_end(&mut output)?;
        Ok(output)
    }
}

struct Attached {
    program: OwnedFd,
    link: OwnedFd,
}

pub struct Hooks {
    pub mechanism: Mechanism,
    programs: Programs,
    pub functions: Functions,
    /// By the function that they are attached to.
    attached: BTreeMap<&'static str, Attached>,
    visitors: HashMap<&'static str, Visitor>,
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
            visitors: HashMap::new(),
            pin_folder: None,
        };
        FIRST
            .iter()
            .try_for_each(|check| hooks.attach_check(check))?;
        let tickets = hooks.functions.id(TICKETS)?;
        hooks.attach("rg_ticket", TICKETS, tickets, BPF_TRACE_FENTRY)?;
        Ok(hooks)
    }

    /// Attaches the rest of what every policy needs.
    pub fn complete(&mut self) -> Result<()> {
        REST.iter().try_for_each(|check| self.attach_check(check))?;
        if self.mechanism == Mechanism::Lsm {
            return Ok(());
        }
        let function = self.functions.id(FORK.fallback)?;
        self.attach("rg_fork_backup", "fork_backup", function, BPF_TRACE_FENTRY)
    }

    pub fn follow_exec(&mut self) -> Result<()> {
        self.attach_check(&EXEC)
    }

    pub fn ignore_exec(&mut self) -> Result<()> {
        self.detach(EXEC.lsm).and(self.detach(EXEC.fallback))
    }

    pub fn attach_counter(&mut self, counter: &Counter, function: u32) -> Result<()> {
        self.attach(counter.program, counter.function, function, BPF_TRACE_FEXIT)
    }

    pub fn detach(&mut self, name: &str) -> Result<()> {
        match (self.attached.remove(name), &self.pin_folder) {
            (Some(_link), Some(folder)) => Ok(unless_gone(fs::remove_file(folder.join(name)))?),
            _ => Ok(()),
        }
    }

    /// Every link, by the name of its pin.
    pub fn links(&self) -> impl Iterator<Item = (&str, BorrowedFd<'_>)> {
        (self.attached.iter()).map(|(&name, attached)| (name, attached.link.as_fd()))
    }

    /// Has later links pinned in this folder as they are made.
    pub fn pin_in(&mut self, folder: Option<PathBuf>) {
        self.pin_folder = folder;
    }

    pub fn visitor(&mut self, name: &'static str) -> Result<Visitor> {
        if !self.visitors.contains_key(name) {
            let target = Target {
                program_type: BPF_PROG_TYPE_TRACING,
                attach_type: BPF_TRACE_ITER,
                function: self.functions.id(TASK_ITERATOR)?,
            };
            let program = self.programs.load(name, target)?;
            self.visitors.insert(name, Visitor(Arc::new(program)));
        }
        Ok(self.visitors[name].clone())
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
        let (name, attach_type) = match (self.mechanism, check.refuses) {
            (Mechanism::Lsm, _) => (check.lsm, BPF_LSM_MAC),
            (Mechanism::FmodRet, true) => (check.fallback, BPF_MODIFY_RETURN),
            (Mechanism::FmodRet, false) => (check.fallback, BPF_TRACE_FENTRY),
        };
        self.attach(check.program, name, self.functions.id(name)?, attach_type)
    }

    fn attach(
        &mut self,
        program: &str,
        name: &'static str,
        function: u32,
        attach_type: AttachType,
    ) -> Result<()> {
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
            function,
        };
        let program = self.programs.load(program, target)?;
        tracing::debug!("attaching to {name}");
        let link =
            syscall::attach(program.as_fd()).map_err(|error| host::attach_failure(name, &error))?;
        if let Some(folder) = &self.pin_folder {
            // Deleted pins are put back as a whole, and must not hold up a reload.
            unless_gone(syscall::pin(link.as_fd(), &folder.join(name)))
                .context("cannot pin a hook")?;
        }
        self.attached.insert(name, Attached { program, link });
        Ok(())
    }
}
