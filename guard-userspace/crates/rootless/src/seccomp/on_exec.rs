//! Handles `execve`: marks a process that starts a program which an `executable` selector names.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
};

use guard_common::matcher::keys::executable_key;
use guard_resolve::PathLookup;
use rustix::fs::{Access, AtFlags, CWD, FileType, ResolveFlags, accessat};

use super::{
    listener::{Notification, Response},
    process_state::ProcessStates,
};
use crate::common::SyscallKind;

/// As much of a script's first line as the kernel reads.
const SHEBANG_BYTES: u64 = 256;

/// Errors are ignored: here such selectors only exclude, so an unmarked process stays guarded.
pub fn exec(states: &ProcessStates, call: &Notification) -> Response {
    let runs = &states.of(call.thread).runs;
    let mut keys = executable_keys(call).unwrap_or_default();
    keys.retain(|&key| (runs.iter().flat_map(|run| run.selector_keys())).any(|it| it == key));
    if !keys.is_empty() {
        let _ = states.update(call, |state| {
            state.executables.extend(keys);
            state.executables.sort_unstable();
            state.executables.dedup();
        });
    }
    Response::Continue
}

/// The selector keys of the name as invoked, the path as invoked, and the file that will run,
/// which for a script is its interpreter.
fn executable_keys(call: &Notification) -> io::Result<Vec<u64>> {
    let (dir, address) = match call.kind {
        SyscallKind::Exec => (libc::AT_FDCWD, call.args[0]),
        _ => (call.args[0] as i32, call.args[1]),
    };
    let resolve = |dir, path| {
        let lookup = PathLookup {
            thread: call.thread,
            dirfd: dir,
            path,
            follows_last_link: true,
            resolve_flags: ResolveFlags::empty(),
        };
        lookup.walk().map(|route| route.file)
    };
    let path = call.thread.read_path(address)?;
    let program = resolve(dir, path.clone())?;
    let link = format!("/proc/self/fd/{}", program.as_raw_fd());
    // A search along `PATH` tries many files that cannot be executed.
    let is_file = FileType::from_raw_mode(rustix::fs::fstat(&program)?.st_mode).is_file();
    if !is_file || accessat(CWD, &link, Access::EXEC_OK, AtFlags::EACCESS).is_err() {
        return Ok(Vec::new());
    }
    let running = match interpreter(&link) {
        Some(path) => resolve(libc::AT_FDCWD, path)?,
        None => program,
    };
    let invoked = call.thread.read_link("cwd")?.join(OsStr::from_bytes(&path));
    let running = guard_resolve::real_path(&running)?;
    let name = invoked.file_name().unwrap_or_default();
    let names = [name, invoked.as_os_str(), running.as_os_str()];
    Ok(names.map(|it| executable_key(it.as_bytes())).into())
}

fn interpreter(script: &str) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    let file = File::open(script).ok()?;
    file.take(SHEBANG_BYTES).read_to_end(&mut head).ok()?;
    let command = head.strip_prefix(b"#!")?.trim_ascii_start();
    command.split(u8::is_ascii_whitespace).next().map(Vec::from)
}
