//! Works out how a running process was started, from what `/proc` shows of it.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::{self, File},
    io::Read,
    os::{
        fd::AsRawFd,
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, MetadataExt, OpenOptionsExt},
        },
    },
    path::{Path, PathBuf},
};

use guard_common::matcher::names;
use procfs::process::Process;
use rustix::fs::{Mode, OFlags};

const MAX_PATH_BYTES: usize = 4096;
/// As much of a script's first line as the kernel reads.
const SHEBANG_BYTES: u64 = 256;

/// The wanted keys that the hook on `execve` would have given this process. This reads
/// its memory, and so can block for as long as that process likes.
pub fn keys_of(process: &Process, wanted: &HashSet<u64>) -> Vec<u64> {
    let arguments = first_arguments(process).unwrap_or_default();
    let cwd = process.cwd().unwrap_or_default();
    let keys = |path: &Path| -> Vec<u64> {
        let spellings = [
            path.file_name().unwrap_or_default(),
            &cwd.join(path).into_os_string(),
        ]
        .map(|spelling| names::executable_key(spelling.as_bytes()));
        spellings
            .into_iter()
            .filter(|key| wanted.contains(key))
            .collect()
    };
    let invoked = invoked_path(process).or_else(|| arguments.first().cloned());
    let mut found = invoked.as_deref().map(keys).unwrap_or_default();
    let running = process
        .exe()
        .map(|file| names::executable_key(file.as_os_str().as_bytes()));
    found.extend(running.ok().filter(|key| wanted.contains(key)));
    if let Some((interpreter, rest)) = arguments.split_first()
        && let Some(script) = rest
            .iter()
            .find(|argument| !argument.as_os_str().as_bytes().starts_with(b"-"))
        && !keys(script).is_empty()
        && is_run_by(process, &cwd.join(script), interpreter) == Some(true)
    {
        found.extend(keys(script));
    }
    // Every process descends from init, whatever variables it has passed on.
    if process.pid != 1 && wanted.iter().copied().any(names::is_variable_key) {
        found.extend(variable_keys(process).filter(|key| wanted.contains(key)));
    }
    found
}

fn variable_keys(process: &Process) -> impl Iterator<Item = u64> {
    let variables = process.environ().into_iter().flatten();
    variables.flat_map(|(name, value)| {
        let (name, value) = (name.as_bytes(), value.as_bytes());
        [name, &[name, b"=", value].concat()].map(names::variable_key)
    })
}

fn first_arguments(process: &Process) -> Option<Vec<PathBuf>> {
    let mut bytes = Vec::new();
    process
        .open_relative("cmdline")
        .ok()?
        .take(4 * MAX_PATH_BYTES as u64)
        .read_to_end(&mut bytes)
        .ok()?;
    Some(
        bytes
            .split(|&byte| byte == 0)
            .map(|argument| OsStr::from_bytes(argument).into())
            .collect(),
    )
}

/// The path that was given to `execve`, which unlike `argv[0]` programs do not rewrite.
fn invoked_path(process: &Process) -> Option<PathBuf> {
    let address = *process.auxv().ok()?.get(&libc::AT_EXECFN)?;
    let mut path = vec![0; MAX_PATH_BYTES];
    let len = process.mem().ok()?.read_at(&mut path, address).ok()?;
    Some(OsStr::from_bytes(path[..len].split(|&byte| byte == 0).next()?).into())
}

/// Whether the script's first line names the interpreter, as it does when
/// `#!/usr/bin/env` has handed it over. `vim agent` is not `agent`.
fn is_run_by(process: &Process, script: &Path, interpreter: &Path) -> Option<bool> {
    let seen_from_here =
        Path::new(&format!("/proc/{}/root", process.pid)).join(script.strip_prefix("/").ok()?);
    // The path is the process's choice, and opening a FIFO or a device could block or harm.
    let handle = rustix::fs::open(
        &seen_from_here,
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
    )
    .ok()?;
    let handle_path = format!("/proc/self/fd/{}", handle.as_raw_fd());
    let is_program = |file: &fs::Metadata| file.is_file() && file.mode() & 0o111 != 0;
    fs::metadata(&handle_path).ok().filter(is_program)?;
    let mut head = Vec::new();
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(&handle_path)
        .ok()?
        .take(SHEBANG_BYTES)
        .read_to_end(&mut head)
        .ok()?;
    let head = String::from_utf8_lossy(head.strip_prefix(b"#!")?).into_owned();
    let mut words = head.lines().next()?.split_whitespace();
    Some(words.any(|word| Path::new(word).file_name() == interpreter.file_name()))
}
