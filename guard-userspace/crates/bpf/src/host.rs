//! Finds out why a host cannot run this engine, by probing and never by version number.

use std::{fs, io};

use aya_obj::generated::{bpf_func_id, bpf_insn, bpf_map_type};
use guard_error::{
    Failure,
    host::{ADVICE, no_privilege},
};
use guard_linux::host::kernel_release;
use rustix::thread::CapabilitySet;

use crate::{btf, btf::Btf, syscall, syscall::MapShape};

/// What the kernel returns where it cannot build a trampoline.
const ENOTSUPP: i32 = 524;

/// Checks what every program relies on, and returns the kernel's type information.
pub(super) fn check() -> Result<Btf, Failure> {
    let ring = MapShape {
        map_type: bpf_map_type::BPF_MAP_TYPE_RINGBUF as u32,
        key_size: 0,
        value_size: 0,
        max_entries: rustix::param::page_size() as u32,
        flags: 0,
    };
    match syscall::create_map("rg_probe", ring, None) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(no_privilege()),
        Err(error) => {
            return Err(too_old(format_args!(
                "it cannot make a BPF ring buffer: {error}"
            )));
        }
        Ok(_) if !may_trace() => return Err(no_privilege()),
        Ok(_) => {}
    }
    if is_locked_down() {
        return Err(Failure::new(
            "host.lockdown",
            "kernel lockdown is in confidentiality mode, which forbids the hooks to read kernel memory",
            "boot with `lockdown=integrity`, which still keeps the kernel from being modified",
        ));
    }
    let no_btf = |cause: &dyn std::fmt::Display| {
        Failure::new(
            "host.no-btf",
            format_args!(
                "cannot read the kernel's type information from {}: {cause}",
                btf::PATH
            ),
            "use a kernel built with CONFIG_DEBUG_INFO_BTF=y, as current distributions' are; \
             in a container, leave /sys mounted",
        )
    };
    let bytes = fs::read(btf::PATH).map_err(|error| no_btf(&error))?;
    Btf::parse(bytes).map_err(|error| no_btf(&error))
}

fn may_trace() -> bool {
    rustix::thread::capabilities(None).is_ok_and(|held| {
        held.effective.contains(CapabilitySet::SYS_ADMIN)
            || held
                .effective
                .contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
    })
}

/// Lockdown forbids `bpf_probe_read_kernel` but not BPF, so this loads one program with it and one
/// without.
fn is_locked_down() -> bool {
    const SET: u8 = 0xb7;
    const COPY: u8 = 0xbf;
    const ADD: u8 = 0x07;
    const CALL: u8 = 0x85;
    const EXIT: u8 = 0x95;
    const FRAME: u8 = 10;
    let op = |code, target, source, imm| bpf_insn {
        code,
        _bitfield_align_1: [],
        _bitfield_1: bpf_insn::new_bitfield_1(target, source),
        off: 0,
        imm,
    };
    let read_a_word = [
        op(COPY, 1, FRAME, 0),
        op(ADD, 1, 0, -8),
        op(SET, 2, 0, 8),
        op(SET, 3, 0, 0),
        op(CALL, 0, 0, bpf_func_id::BPF_FUNC_probe_read_kernel as i32),
    ];
    let end = [op(SET, 0, 0, 0), op(EXIT, 0, 0, 0)];
    !syscall::accepts(&[&read_a_word[..], &end].concat()) && syscall::accepts(&end)
}

/// Only a hint that saves an attempt, since securityfs is often not mounted.
pub(super) fn lists_no_bpf_lsm() -> bool {
    fs::read_to_string("/sys/kernel/security/lsm")
        .is_ok_and(|list| list.trim().split(',').all(|name| name != "bpf"))
}

pub fn lsm_inactive() -> Failure {
    Failure::new(
        "host.lsm-inactive",
        "BPF LSM is off, so the guard falls back to fmod_ret, which works but may skip a call when a hook is preempted",
        "to close that gap, add `bpf` to the kernel's `lsm=` list (the current one is in /sys/kernel/security/lsm) and reboot",
    )
}

fn too_old(cause: impl std::fmt::Display) -> Failure {
    Failure::new(
        "host.kernel-too-old",
        format_args!(
            "kernel {} is too old, or was built without BPF tracing: {cause}",
            kernel_release()
        ),
        format_args!("use Linux 5.10 or later (6.4 on arm64); {ADVICE}"),
    )
}

pub(super) fn missing_function(name: &str) -> Failure {
    too_old(format_args!("it has no function `{name}` to attach to"))
}

/// A lack of descriptors or of memory says nothing about the kernel.
fn shortage(task: std::fmt::Arguments, error: &io::Error) -> Option<Failure> {
    matches!(
        error.raw_os_error()?,
        libc::EMFILE | libc::ENFILE | libc::ENOMEM
    )
    .then(|| Failure::from_error(&anyhow::anyhow!("cannot {task}: {error}")))
}

pub(super) fn load_failure(program: &str, rejected: &syscall::LoadError) -> Failure {
    if let Some(failure) = shortage(format_args!("load `{program}`"), &rejected.source) {
        return failure;
    }
    // Privilege has been checked, so the host forbids this on purpose. It is not a missing feature,
    // and the fallback is not tried instead.
    if rejected.log.is_empty() && rejected.source.kind() == io::ErrorKind::PermissionDenied {
        return Failure::new(
            "host.refused",
            format_args!(
                "the kernel forbids even this privileged process to load `{program}`: {}",
                rejected.source
            ),
            "a sandbox or a security module on this host bars such BPF programs: ask its administrator, \
             or run the guard in a virtual machine",
        );
    }
    Failure::new(
        "host.unknown-kernel",
        format_args!(
            "kernel {} rejects `{program}`: {}; {}",
            kernel_release(),
            rejected.source,
            rejected.log
        ),
        "use a readguard that is newer than the kernel; READGUARD_LOG=debug shows the verifier's log",
    )
}

pub(super) fn attach_failure(function: &str, error: &io::Error) -> Failure {
    if let Some(failure) = shortage(format_args!("attach to `{function}`"), error) {
        return failure;
    }
    match error.raw_os_error() {
        Some(libc::E2BIG) => Failure::new(
            "host.too-many-guards",
            format_args!("the kernel takes no more programs on `{function}`"),
            "start one `readguard run`, and use `readguard exec` without `--policy`: \
             any number of runs can share it",
        ),
        Some(ENOTSUPP) => too_old("it has no BPF trampolines on this architecture"),
        _ => Failure::new(
            "host.cannot-attach",
            format_args!("cannot attach to `{function}`: {error}"),
            "use a kernel with CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS=y, and set kernel.ftrace_enabled=1",
        ),
    }
}
