//! Marks a process that starts a program which an `executable` selector names.

use std::{
    fs::File,
    io::{self, Read},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::PathBuf,
};

use guard_common::matcher::names::executable_key;
use guard_resolve::Lookup;
use rustix::fs::{Access, AtFlags, CWD, FileType, ResolveFlags, accessat};

use super::{listener::Trap, supervisor::Supervisor};
use crate::common::Call;

/// As much of a script's first line as the kernel reads.
const SHEBANG_BYTES: u64 = 256;

/// Such selectors only exclude, so a start that cannot be followed stays guarded.
pub fn mark_if_selected(supervisor: &Supervisor, trap: &Trap) {
    let runs = &supervisor.lineages.of(trap.thread).runs;
    let mut keys = keys(trap).unwrap_or_default();
    keys.retain(|&key| runs.iter().any(|run| run.selectors().any(|it| it == key)));
    if !keys.is_empty() {
        let _ = supervisor.lineages.amend(trap, |lineage| {
            lineage.executables.extend(keys);
            lineage.executables.sort_unstable();
            lineage.executables.dedup();
        });
    }
}

/// Of the name as invoked, the path as invoked, and the file that runs, which for a script is its interpreter.
fn keys(trap: &Trap) -> io::Result<Vec<u64>> {
    let [first, second, ..] = trap.arguments;
    let (folder, address) = if trap.call == Call::Exec {
        (libc::AT_FDCWD, first)
    } else {
        (first as i32, second)
    };
    let follow = |folder, path| {
        let lookup = Lookup {
            thread: trap.thread,
            folder,
            path,
            follows_last_link: true,
            restrictions: ResolveFlags::empty(),
        };
        lookup.route().map(|route| route.file)
    };
    let typed = trap.thread.path_at(address)?;
    let program = follow(folder, typed.clone())?;
    // A search along `PATH` tries many that cannot run.
    let is_file = FileType::from_raw_mode(rustix::fs::fstat(&program)?.st_mode).is_file();
    if !is_file || accessat(CWD, path_of(&program), Access::EXEC_OK, AtFlags::EACCESS).is_err() {
        return Ok(Vec::new());
    }
    let running = match interpreter(&program) {
        Some(path) => follow(libc::AT_FDCWD, path)?,
        None => program,
    };
    let invoked = trap
        .thread
        .target("cwd")?
        .join(PathBuf::from(std::ffi::OsString::from_vec(typed)));
    let running = guard_resolve::real_path(&running)?;
    let spellings = [
        invoked.file_name().unwrap_or_default(),
        invoked.as_os_str(),
        running.as_os_str(),
    ];
    Ok(spellings
        .map(|spelling| executable_key(spelling.as_bytes()))
        .into())
}

fn interpreter(program: &OwnedFd) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    let file = File::open(path_of(program)).ok()?;
    file.take(SHEBANG_BYTES).read_to_end(&mut head).ok()?;
    head.strip_prefix(b"#!")?
        .trim_ascii_start()
        .split(u8::is_ascii_whitespace)
        .next()
        .map(Vec::from)
}

fn path_of(handle: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}
