//! The floor: a program that does nothing, on each LSM hook that readguard always uses.

use std::{
    io, mem,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

use anyhow::{Context, Result};
use aya_obj::{
    btf::{Btf, BtfKind},
    generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_prog_type},
};

const HOOKS: [&str; 5] = [
    "file_open",
    "file_permission",
    "file_free_security",
    "task_alloc",
    "task_free",
];
/// `r0 = 0; exit`
const ALLOW: [u64; 2] = [0xb7, 0x95];

/// The programs stay attached until the links are dropped.
pub fn attach() -> Result<Vec<OwnedFd>> {
    let btf = Btf::from_sys_fs()?;
    let attach_to = |hook: &str| {
        let function = btf.id_by_type_name_kind(&format!("bpf_lsm_{hook}"), BtfKind::Func)?;
        let program = bpf(bpf_cmd::BPF_PROG_LOAD, |attr| {
            attr.__bindgen_anon_3.prog_type = bpf_prog_type::BPF_PROG_TYPE_LSM as u32;
            attr.__bindgen_anon_3.expected_attach_type = bpf_attach_type::BPF_LSM_MAC as u32;
            attr.__bindgen_anon_3.attach_btf_id = function;
            attr.__bindgen_anon_3.insns = const { &ALLOW }.as_ptr() as u64;
            attr.__bindgen_anon_3.insn_cnt = ALLOW.len() as u32;
            attr.__bindgen_anon_3.license = c"GPL".as_ptr() as u64;
        })?;
        anyhow::Ok(bpf(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attr| {
            attr.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
        })?)
    };
    (HOOKS.iter())
        .map(|hook| attach_to(hook).with_context(|| format!("cannot attach to {hook}")))
        .collect()
}

fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the union holds only integers. Both commands above only read
    // the constants that they point to, and return a new descriptor.
    unsafe {
        let mut attr: bpf_attr = mem::zeroed();
        fill(&mut attr);
        let size = size_of::<bpf_attr>();
        match libc::syscall(libc::SYS_bpf, command as u32, &raw mut attr, size) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd as i32)),
        }
    }
}
