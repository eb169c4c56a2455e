//! Finds which `executable` and `env` selectors match a process that is already running.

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

use guard_common::matcher::keys;
use procfs::process::Process;
use rustix::fs::{Mode, OFlags};

const MAX_PATH_BYTES: usize = 4096;
/// As much of a script's first line as the kernel reads: `BINPRM_BUF_SIZE`.
const SHEBANG_BYTES: u64 = 256;

/// The keys (hashed selector names) in `wanted` that the LSM hook on `execve` would have given the
/// process. This reads the process's memory, so the process can make it block indefinitely.
pub fn selector_keys(process: &Process, wanted: &HashSet<u64>) -> Vec<u64> {
    let arguments = first_arguments(process).unwrap_or_default();
    let cwd = process.cwd().unwrap_or_default();
    let wanted_key = |name: &OsStr| {
        Some(keys::executable_key(name.as_bytes())).filter(|key| wanted.contains(key))
    };
    let keys = |path: &Path| -> Vec<u64> {
        let (name, absolute) = (path.file_name().unwrap_or_default(), cwd.join(path));
        let forms = [name, absolute.as_os_str()];
        forms.into_iter().filter_map(wanted_key).collect()
    };
    let invoked = invoked_path(process).or_else(|| arguments.first().cloned());
    let mut found = invoked.as_deref().map(keys).unwrap_or_default();
    found.extend(process.exe().ok().and_then(|it| wanted_key(it.as_ref())));
    if let Some((interpreter, rest)) = arguments.split_first()
        && let Some(script) = (rest.iter()).find(|it| !it.as_os_str().as_bytes().starts_with(b"-"))
        && !keys(script).is_empty()
        && is_run_by(process, &cwd.join(script), interpreter) == Some(true)
    {
        found.extend(keys(script));
    }
    // Every process descends from init, so a match on init's variables would select them all.
    if process.pid != 1 && wanted.iter().copied().any(keys::is_variable_key) {
        found.extend(variable_keys(process).filter(|key| wanted.contains(key)));
    }
    found
}

fn variable_keys(process: &Process) -> impl Iterator<Item = u64> {
    let variables = process.environ().into_iter().flatten();
    variables.flat_map(|(name, value)| {
        let (name, value) = (name.as_bytes(), value.as_bytes());
        [name, &[name, b"=", value].concat()].map(keys::variable_key)
    })
}

/// `procfs` would read the whole command line, and reject one that is not UTF-8.
fn first_arguments(process: &Process) -> Option<Vec<PathBuf>> {
    let cmdline = process.open_relative("cmdline").ok()?;
    let bytes = read_head(cmdline, 4 * MAX_PATH_BYTES as u64)?;
    let arguments = bytes.split(|&byte| byte == 0).map(OsStr::from_bytes);
    Some(arguments.map(PathBuf::from).collect())
}

fn read_head(file: File, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// The path that was given to `execve`. Programs rewrite `argv[0]`, but not this.
fn invoked_path(process: &Process) -> Option<PathBuf> {
    let address = *process.auxv().ok()?.get(&libc::AT_EXECFN)?;
    let mut path = vec![0; MAX_PATH_BYTES];
    let len = process.mem().ok()?.read_at(&mut path, address).ok()?;
    Some(OsStr::from_bytes(path[..len].split(|&byte| byte == 0).next()?).into())
}

/// Whether the script's `#!` line names the interpreter, as it does after `#!/usr/bin/env node`.
/// This keeps `vim agent` from matching a selector for `agent`.
fn is_run_by(process: &Process, script: &Path, interpreter: &Path) -> Option<bool> {
    let root = PathBuf::from(format!("/proc/{}/root", process.pid));
    let path = root.join(script.strip_prefix("/").ok()?);
    // The process chose this path, and opening a FIFO or a device could block or have effects.
    let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let handle_path = format!("/proc/self/fd/{}", handle.as_raw_fd());
    let is_program = |file: &fs::Metadata| file.is_file() && file.mode() & 0o111 != 0;
    fs::metadata(&handle_path).ok().filter(is_program)?;
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NONBLOCK);
    let head = read_head(options.open(&handle_path).ok()?, SHEBANG_BYTES)?;
    let head = String::from_utf8_lossy(head.strip_prefix(b"#!")?);
    let mut words = head.lines().next()?.split_whitespace();
    Some(words.any(|word| Path::new(word).file_name() == interpreter.file_name()))
}
