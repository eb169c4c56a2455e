//! Attaches and detaches the programs, and holds their links.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io::{self, Read},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result};
use aya_obj::generated::bpf_attach_type::{self as AttachType, *};
use guard_control::status::Mechanism;
use guard_linux::file::ignore_not_found;

use crate::{
    hook_points::{
        CLOSE, EXEC, EXIT, FORK, KernelFunctions, LsmProgram, OPEN, READ, TASK_ITERATOR, TICKETS,
    },
    host,
    object::Programs,
    read_operations::CounterProgram,
    syscall,
};

/// A program that visits every thread on the host. That can be slow, so a worker may run a clone.
#[derive(Clone)]
pub struct TaskIterator(Arc<OwnedFd>);

impl TaskIterator {
    /// Returns what the program wrote.
    pub fn run(&self) -> io::Result<Vec<u8>> {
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
    pub functions: KernelFunctions,
    /// By the function that they are attached to.
    attached: BTreeMap<&'static str, Attached>,
    iterators: HashMap<&'static str, TaskIterator>,
    pin_dir: Option<PathBuf>,
}

impl Hooks {
    /// Attaches just enough to find out whether `mechanism` refuses an open.
    pub fn attach_for_self_test(
        programs: Programs,
        functions: KernelFunctions,
        mechanism: Mechanism,
    ) -> Result<Self> {
        let mut hooks = Self {
            mechanism,
            programs,
            functions,
            attached: BTreeMap::new(),
            iterators: HashMap::new(),
            pin_dir: None,
        };
        // The programs that free slots come before any that takes one.
        for hook in [EXIT, CLOSE, OPEN] {
            hooks.attach_lsm(&hook)?;
        }
        let tickets = hooks.functions.id(TICKETS)?;
        hooks.attach("rg_ticket", TICKETS, tickets, BPF_TRACE_FENTRY)?;
        Ok(hooks)
    }

    /// Attaches the rest of what every policy needs.
    pub fn attach_rest(&mut self) -> Result<()> {
        self.attach_lsm(&FORK)?;
        self.attach_lsm(&READ)?;
        if self.mechanism == Mechanism::Lsm {
            return Ok(());
        }
        let function = self.functions.id(FORK.fallback)?;
        self.attach("rg_fork_backup", "fork_backup", function, BPF_TRACE_FENTRY)
    }

    pub fn attach_exec(&mut self) -> Result<()> {
        self.attach_lsm(&EXEC)
    }

    pub fn detach_exec(&mut self) -> Result<()> {
        self.detach(EXEC.lsm).and(self.detach(EXEC.fallback))
    }

    pub fn attach_counter(&mut self, counter: &CounterProgram, function: u32) -> Result<()> {
        self.attach(counter.name, counter.function, function, BPF_TRACE_FEXIT)
    }

    pub fn detach(&mut self, name: &str) -> Result<()> {
        match (self.attached.remove(name), &self.pin_dir) {
            (Some(_link), Some(dir)) => Ok(ignore_not_found(fs::remove_file(dir.join(name)))?),
            _ => Ok(()),
        }
    }

    /// Every link, by the name of its pin.
    pub fn links(&self) -> impl Iterator<Item = (&str, BorrowedFd<'_>)> {
        (self.attached.iter()).map(|(&name, attached)| (name, attached.link.as_fd()))
    }

    /// Sets the directory in which later links are pinned as they are made.
    pub fn pin_in(&mut self, dir: Option<PathBuf>) {
        self.pin_dir = dir;
    }

    pub fn iterator(&mut self, name: &'static str) -> Result<TaskIterator> {
        if !self.iterators.contains_key(name) {
            let function = self.functions.id(TASK_ITERATOR)?;
            let program = self.programs.load(name, BPF_TRACE_ITER, function)?;
            self.iterators.insert(name, TaskIterator(Arc::new(program)));
        }
        Ok(self.iterators[name].clone())
    }

    /// How often the kernel skipped a program that was already running on that CPU.
    pub fn missed_calls(&self) -> u64 {
        (self.attached.values())
            .filter_map(|attached| syscall::program_info(attached.program.as_fd()).ok())
            .map(|info| info.recursion_misses)
            .sum()
    }

    /// The id of a program that logs through aya-log.
    pub fn logging_program(&self) -> Option<u32> {
        let open = (self.attached.get(OPEN.lsm)).or(self.attached.get(OPEN.fallback))?;
        Some(syscall::program_info(open.program.as_fd()).ok()?.id)
    }

    fn attach_lsm(&mut self, hook: &LsmProgram) -> Result<()> {
        let (name, attach_type) = match (self.mechanism, hook.refuses) {
            (Mechanism::Lsm, _) => (hook.lsm, BPF_LSM_MAC),
            (Mechanism::FmodRet, true) => (hook.fallback, BPF_MODIFY_RETURN),
            (Mechanism::FmodRet, false) => (hook.fallback, BPF_TRACE_FENTRY),
        };
        self.attach(hook.program, name, self.functions.id(name)?, attach_type)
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
        let program = self.programs.load(program, attach_type, function)?;
        tracing::debug!("attaching to {name}");
        let link =
            syscall::attach(program.as_fd()).map_err(|error| host::attach_failure(name, &error))?;
        if let Some(dir) = &self.pin_dir {
            // If the directory was deleted, all pins are restored later. That must not fail a
            // reload.
            ignore_not_found(syscall::pin(link.as_fd(), &dir.join(name)))
                .context("cannot pin a hook")?;
        }
        self.attached.insert(name, Attached { program, link });
        Ok(())
    }
}
