//! Fills in the running kernel's [`KernelLayout`], and patches its offsets into the programs.

use std::{fs, os::unix::fs::MetadataExt};

use anyhow::{Context, Result};
use aya_obj::generated::{BPF_LDX, bpf_insn};
use guard_common::abi::layout::{ABSENT, KernelLayout, PLACEHOLDER};
use guard_error::Failure;

use crate::btf::Btf;

/// Where the number and the first five arguments of a system call are saved.
#[cfg(target_arch = "x86_64")]
const REGISTERS: [&str; 6] = ["orig_ax", "di", "si", "dx", "r10", "r8"];
#[cfg(target_arch = "aarch64")]
const REGISTERS: [&str; 6] = [
    "syscallno",
    "orig_x0",
    "regs.1",
    "regs.2",
    "regs.3",
    "regs.4",
];

pub fn describe(btf: &Btf) -> Result<KernelLayout> {
    let at = |paths: &str| {
        paths
            .split(" | ")
            .find_map(|path| btf.offset(path))
            .ok_or_else(|| {
                Failure::new(
                    "host.unknown-kernel",
                    format_args!("this kernel has no `{paths}`"),
                    "use a kernel from 5.10 on, and a readguard that is newer than it",
                )
            })
    };
    let register = |index: usize| at(&format!("pt_regs.{}", REGISTERS[index]));
    let namespace =
        fs::metadata("/proc/self/ns/pid").context("cannot see this process in /proc")?;
    let offsets = KernelLayout::with_offsets(at)?;
    Ok(KernelLayout {
        upid_size: btf.size_of("upid").context("this kernel has no `upid`")?,
        css_set_memory: (btf.enumerator("cgroup_subsys_id", "memory_cgrp_id"))
            .and_then(|id| Some(btf.offset("css_set.subsys")? + 8 * id))
            .unwrap_or(ABSENT),
        memory_cgroup_limit: at("mem_cgroup.memory.max").unwrap_or(ABSENT),
        css_parent: at("mem_cgroup.css.parent").unwrap_or(ABSENT),
        regs_call: if btf.function("bpf_task_pt_regs").is_some() {
            register(0)?
        } else {
            ABSENT
        },
        regs_first: register(1)?,
        regs_second: register(2)?,
        regs_third: register(3)?,
        regs_fourth: register(4)?,
        regs_fifth: register(5)?,
        call_read: libc::SYS_read as u32,
        call_pread: libc::SYS_pread64 as u32,
        call_sendfile: SYS_SENDFILE,
        call_splice: libc::SYS_splice as u32,
        page_size: rustix::param::page_size() as u32,
        guard_pid_namespace: namespace.ino() as u32,
        ..offsets
    })
}

/// Gives each load that has a [`PLACEHOLDER`] for its offset the real one.
pub fn complete_loads(instructions: &mut [bpf_insn], layout: &KernelLayout) -> Result<()> {
    const CLASS: u32 = 7;
    let offsets: &[u32] = bytemuck::cast_slice(std::slice::from_ref(layout));
    let loads = (instructions.iter_mut()).filter(|it| u32::from(it.code) & CLASS == BPF_LDX);
    for load in loads {
        if let Ok(field) = usize::try_from(isize::from(load.off) - PLACEHOLDER.cast_signed()) {
            let offset = offsets.get(field / 4).context("a load names no field")?;
            // An absent field becomes -1, which the verifier refuses if the load can be reached.
            load.off = offset.cast_signed().try_into()?;
        }
    }
    Ok(())
}

/// The `libc` crate lacks this number on arm64.
const SYS_SENDFILE: u32 = if cfg!(target_arch = "x86_64") { 40 } else { 71 };
