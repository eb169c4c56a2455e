//! The `bpf(2)` commands that aya does not offer in the form needed here: it
//! has no `fmod_ret` programs, and cannot load one program for many functions.

use std::{
    ffi::CString,
    io,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use aya_obj::{
    Function,
    generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_info, bpf_prog_type},
};

const LICENSE: &std::ffi::CStr = c"Dual MIT/GPL";
const VERIFIER_LOG_BYTES: usize = 16 << 20;

fn attributes() -> bpf_attr {
    // SAFETY: the union holds only integers, and the kernel wants the unused ones zero.
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// Every address in `attr` must be valid for what `command` does with it.
unsafe fn bpf(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<i32> {
    let attr = std::ptr::from_mut(attr);
    // SAFETY: `attr` is valid for its size, and the caller guarantees its contents.
    match unsafe { libc::syscall(libc::SYS_bpf, command as u32, attr, size_of::<bpf_attr>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
/// As for [`bpf`], and `command` must return a new descriptor.
unsafe fn open(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller guarantees it.
    unsafe { bpf(command, attr).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

fn object_name(name: &str) -> [libc::c_char; 16] {
    let mut bytes = [0; 16];
    for (slot, byte) in bytes.iter_mut().zip(name.bytes().take(15)) {
        *slot = byte as libc::c_char;
    }
    bytes
}

#[derive(Clone, Copy)]
pub struct MapShape {
    pub map_type: u32,
    pub key_size: u32,
    pub value_size: u32,
    pub max_entries: u32,
    pub flags: u32,
}

pub fn create_map(name: &str, shape: MapShape, inner: Option<BorrowedFd>) -> io::Result<OwnedFd> {
    let mut attr = attributes();
    // SAFETY: the command takes no address and returns a descriptor.
    unsafe {
        let map = &mut attr.__bindgen_anon_1;
        map.map_type = shape.map_type;
        map.key_size = shape.key_size;
        map.value_size = shape.value_size;
        map.max_entries = shape.max_entries;
        map.map_flags = shape.flags;
        map.inner_map_fd = inner.map_or(0, |fd| fd.as_raw_fd() as u32);
        map.map_name = object_name(name);
        open(bpf_cmd::BPF_MAP_CREATE, &mut attr)
    }
}

/// Creates an array that holds `values`, and that nothing can change afterwards.
pub fn create_frozen_array(name: &str, shape: MapShape, values: &[u8]) -> io::Result<OwnedFd> {
    if values.len() != shape.value_size as usize * shape.max_entries as usize || shape.key_size != 4
    {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let map = create_map(name, shape, None)?;
    let keys: Vec<u32> = (0..shape.max_entries).collect();
    let (mut fill, mut freeze) = (attributes(), attributes());
    // SAFETY: `keys` and `values` hold `count` items of the sizes that the map was made with.
    unsafe {
        fill.batch.map_fd = map.as_raw_fd() as u32;
        fill.batch.keys = keys.as_ptr() as u64;
        fill.batch.values = values.as_ptr() as u64;
        fill.batch.count = shape.max_entries;
        bpf(bpf_cmd::BPF_MAP_UPDATE_BATCH, &mut fill)?;
        freeze.__bindgen_anon_2.map_fd = map.as_raw_fd() as u32;
        bpf(bpf_cmd::BPF_MAP_FREEZE, &mut freeze)?;
    }
    Ok(map)
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    let mut attr = attributes();
    attr.__bindgen_anon_7.btf = btf.as_ptr() as u64;
    attr.__bindgen_anon_7.btf_size = btf.len() as u32;
    // SAFETY: the address and size are those of `btf`.
    unsafe { open(bpf_cmd::BPF_BTF_LOAD, &mut attr) }
}

pub struct LoadError {
    pub source: io::Error,
    /// The end of the verifier's log; empty if the verifier did not run.
    pub log: String,
}

/// `function` is the id, in the kernel's BTF, of the function that the program will attach to.
pub fn load_program(
    code: &Function,
    btf: BorrowedFd,
    attach_type: bpf_attach_type,
    function: u32,
) -> Result<OwnedFd, LoadError> {
    let program_type = match attach_type {
        bpf_attach_type::BPF_LSM_MAC => bpf_prog_type::BPF_PROG_TYPE_LSM,
        _ => bpf_prog_type::BPF_PROG_TYPE_TRACING,
    };
    let functions = code.func_info.func_info_bytes();
    let lines = code.line_info.line_info_bytes();
    let mut attr = program_attributes(program_type, &code.instructions);
    // SAFETY: every member of the union is plain integers.
    let program = unsafe { &mut attr.__bindgen_anon_3 };
    program.prog_name = object_name(&code.name);
    program.expected_attach_type = attach_type as u32;
    program.attach_btf_id = function;
    program.prog_btf_fd = btf.as_raw_fd() as u32;
    program.func_info = functions.as_ptr() as u64;
    program.func_info_cnt = code.func_info.len() as u32;
    program.func_info_rec_size = code.func_info_rec_size as u32;
    program.line_info = lines.as_ptr() as u64;
    program.line_info_cnt = code.line_info.len() as u32;
    program.line_info_rec_size = code.line_info_rec_size as u32;
    loop {
        // SAFETY: each address and count is that of a buffer that outlives the call.
        match unsafe { open(bpf_cmd::BPF_PROG_LOAD, &mut attr) } {
            Ok(program) => return Ok(program),
            // The verifier gives up when a signal is pending.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(source) => {
                let mut log = vec![0_u8; VERIFIER_LOG_BYTES];
                attr.__bindgen_anon_3.log_level = 1;
                attr.__bindgen_anon_3.log_buf = log.as_mut_ptr() as u64;
                attr.__bindgen_anon_3.log_size = log.len() as u32;
                // SAFETY: as above, and the log is writable for its size.
                drop(unsafe { open(bpf_cmd::BPF_PROG_LOAD, &mut attr) });
                return Err(LoadError {
                    source,
                    log: last_lines(&log),
                });
            }
        }
    }
}

fn last_lines(log: &[u8]) -> String {
    let log = String::from_utf8_lossy(log.split(|&byte| byte == 0).next().unwrap_or_default());
    let lines: Vec<&str> = log.lines().collect();
    let tail = |count| &lines[lines.len().saturating_sub(count)..];
    tail(200)
        .iter()
        .for_each(|line| tracing::debug!("verifier: {line}"));
    tail(3).join("; ")
}

fn program_attributes(program_type: bpf_prog_type, instructions: &[bpf_insn]) -> bpf_attr {
    let mut attr = attributes();
    attr.__bindgen_anon_3.prog_type = program_type as u32;
    attr.__bindgen_anon_3.insns = instructions.as_ptr() as u64;
    attr.__bindgen_anon_3.insn_cnt = instructions.len() as u32;
    attr.__bindgen_anon_3.license = LICENSE.as_ptr() as u64;
    attr
}

/// Whether the verifier accepts a tracing program. It is never attached.
pub fn accepts(instructions: &[bpf_insn]) -> bool {
    let mut attr = program_attributes(bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT, instructions);
    // SAFETY: the addresses are those of `instructions` and of a constant.
    unsafe { open(bpf_cmd::BPF_PROG_LOAD, &mut attr) }.is_ok()
}

/// Attaches a program to the function that it was loaded for.
pub fn attach(program: BorrowedFd) -> io::Result<OwnedFd> {
    let mut attr = attributes();
    attr.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
    // SAFETY: the command is given no address and returns a descriptor.
    unsafe { open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &mut attr) }
}

/// Starts an iterator program. It runs as the descriptor is read.
pub fn iterate(program: BorrowedFd) -> io::Result<OwnedFd> {
    let (mut link_attr, mut iterator_attr) = (attributes(), attributes());
    link_attr.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    link_attr.link_create.attach_type = bpf_attach_type::BPF_TRACE_ITER as u32;
    // SAFETY: neither command is given an address, and both return a descriptor.
    unsafe {
        let link = open(bpf_cmd::BPF_LINK_CREATE, &mut link_attr)?;
        iterator_attr.iter_create.link_fd = link.as_raw_fd() as u32;
        open(bpf_cmd::BPF_ITER_CREATE, &mut iterator_attr)
    }
}

pub fn pin(object: BorrowedFd, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let mut attr = attributes();
    attr.__bindgen_anon_4.bpf_fd = object.as_raw_fd() as u32;
    attr.__bindgen_anon_4.pathname = path.as_ptr() as u64;
    // SAFETY: the address is that of a C string that outlives the call.
    unsafe { bpf(bpf_cmd::BPF_OBJ_PIN, &mut attr) }.map(drop)
}

pub fn program_info(program: BorrowedFd) -> io::Result<bpf_prog_info> {
    let mut attr = attributes();
    // SAFETY: the structure holds only integers, and its address and size go together.
    unsafe {
        let mut info: bpf_prog_info = std::mem::zeroed();
        attr.info.bpf_fd = program.as_raw_fd() as u32;
        attr.info.info = (&raw mut info) as u64;
        attr.info.info_len = size_of::<bpf_prog_info>() as u32;
        bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attr)?;
        Ok(info)
    }
}
