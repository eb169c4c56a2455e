//! Finds out how a blocked thread came to its FIFO or terminal, and what could end its wait.
//!
//! This follows paths, so it runs in the background.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::{self, DirEntry},
    os::unix::{ffi::OsStrExt, fs::FileTypeExt},
    path::{Path, PathBuf},
};

use guard_linux::{
    file::{self, CachedStat},
    proc_fields::ProcFields,
    thread::{Thread, numeric_entries},
    tree,
};
use rustix::fs::{Mode, makedev, minor};

use super::{
    blocked_thread::{BlockedThread, WaitKind, open_files},
    program::{Program, is_option},
};

const MAX_ENTRIES: usize = 100_000;
/// A log and its FIFO may well be named together, and be all that their directory holds.
const MIN_GLOBBED_FILES: usize = 2;

pub struct WaitEvidence {
    pub path: Option<PathBuf>,
    /// The name of the process that could end the wait.
    pub peer: Option<String>,
    /// It is a search, and nobody has asked it to read that file in particular.
    pub was_come_upon: bool,
    /// `path` leads to a FIFO now.
    pub is_fifo: bool,
}

impl WaitEvidence {
    pub fn gather(blocked: &BlockedThread) -> Self {
        let (thread, program) = (blocked.thread, Program::of(blocked.thread));
        let (peer, has_producer) = match blocked.kind {
            WaitKind::Open => (None, false),
            WaitKind::FifoRead(fd) => {
                fifo_writer(thread, fd).map_or((None, false), |(it, only)| (Some(it), only))
            }
            WaitKind::TerminalRead(fd) => (terminal_holder(thread, fd), false),
        };
        let (mut path, mut was_come_upon) = (blocked.path.clone(), false);
        if blocked.wants_fifo_input() {
            let named = named_fifos(&program);
            path = path.or_else(|| only_candidate(thread, &program, &named));
            was_come_upon =
                program.is_search() && is_unasked(&program, &named, path.as_deref(), has_producer);
        }
        Self {
            is_fifo: path.as_deref().is_some_and(|it| is_fifo(&program, it)),
            path,
            peer: peer.and_then(Thread::comm),
            was_come_upon,
        }
    }
}

fn is_fifo(program: &Program, name: &Path) -> bool {
    fs::metadata(program.reach(name)).is_ok_and(|it| it.file_type().is_fifo())
}

/// The FIFOs among the arguments, each with its index. `-fNAME` and `--file=NAME` count too.
fn named_fifos(program: &Program) -> Vec<(usize, &Path)> {
    let in_word = |(at, word): (usize, _)| {
        let bytes = Path::as_os_str(word).as_bytes();
        let after = |mark| bytes.iter().position(|&it| it == mark).map(|it| it + 1);
        let starts = [
            Some(0),
            after(b'='),
            after(b'f').filter(|_| bytes[0] == b'-'),
        ];
        let mut names =
            (starts.into_iter().flatten()).map(|it| Path::new(OsStr::from_bytes(&bytes[it..])));
        Some((at, names.find(|it| is_fifo(program, it))?))
    };
    let words = program.arguments().iter().map(PathBuf::as_path);
    words.enumerate().filter_map(in_word).collect()
}

/// `fifo` is `None` if there is no telling which FIFO it is. If it has a producer, then naming it
/// in any way may be meant.
fn is_unasked(
    program: &Program,
    named: &[(usize, &Path)],
    fifo: Option<&Path>,
    has_producer: bool,
) -> bool {
    let identity = |name: &Path| file::identity(&program.reach(name));
    // One that has been deleted cannot be compared with the arguments.
    if fifo.is_some_and(|it| identity(it).is_none()) {
        return false;
    }
    let is_it = |name: &Path| fifo.is_none_or(|fifo| identity(fifo) == identity(name));
    match &Vec::from_iter(named.iter().filter(|it| is_it(it.1)))[..] {
        [] => program
            .arguments()
            .iter()
            .any(|word| asks_for_recursion(program, word)),
        _ if has_producer => false,
        naming => naming
            .iter()
            .all(|(at, name)| is_globbed(program, *at, name)),
    }
}

fn asks_for_recursion(program: &Program, word: &Path) -> bool {
    match word.to_str().unwrap_or_default() {
        long if long.starts_with("--") => long.contains("recurs"),
        short if short.starts_with('-') => short.contains(['r', 'R']),
        _ => program.reach(word).is_dir(),
    }
}

/// Names the FIFO of a thread whose call we may not see, if there is just one that it could be.
fn only_candidate(process: Thread, program: &Program, named: &[(usize, &Path)]) -> Option<PathBuf> {
    let cwd = process.read_link("cwd").ok()?;
    let mut found = HashSet::<PathBuf>::from_iter(named.iter().map(|it| cwd.join(it.1)));
    let open_dirs = open_files(process).filter(|it| it.1.kind.is_dir());
    let open_dirs = open_dirs.flat_map(|(fd, _)| process.read_link(&format!("fd/{fd}")));
    for dir in open_dirs.filter(|_| named.is_empty()) {
        let fifos = entries(program, &dir).filter(|it| it.file_type().is_ok_and(|it| it.is_fifo()));
        found.extend(fifos.map(|it| dir.join(it.file_name())));
    }
    let [only] = <[PathBuf; 1]>::try_from(Vec::from_iter(found)).ok()?;
    Some(only.components().collect())
}

/// Whether the FIFO is an argument only because all the files beside it are, as after `*` or `xargs`.
fn is_globbed(program: &Program, at: usize, fifo: &Path) -> bool {
    let (words, dir) = (program.arguments(), fifo.parent().unwrap_or(fifo));
    let is_value = words[at] != fifo || words[..at].last().is_some_and(|it| is_option(it));
    let given = HashSet::<&Path>::from_iter(words.iter().map(PathBuf::as_path));
    let files = Vec::from_iter(entries(program, dir).filter(is_visible_file));
    let is_given = |file: &DirEntry| given.contains(&*dir.join(file.file_name()));
    !is_value && files.len() >= MIN_GLOBBED_FILES && files.iter().all(is_given)
}

fn is_visible_file(entry: &DirEntry) -> bool {
    entry.file_type().is_ok_and(|it| it.is_file())
        && !entry.file_name().as_bytes().starts_with(b".")
}

fn entries(program: &Program, dir: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    let all = fs::read_dir(program.reach(dir)).into_iter().flatten();
    all.flatten().take(MAX_ENTRIES)
}

/// With whether it is a producer. A daemon that only keeps its own FIFO open can also read it.
fn fifo_writer(reader: Thread, fd: u32) -> Option<(Thread, bool)> {
    let fifo = reader.fd_stat(fd).ok()?;
    let as_writer = |process: Thread| {
        let ends = open_files(process).filter(|it| it.1.is(&fifo));
        let modes = ends.map(|it| process.fd_mode(it.0));
        let writing = modes.filter(|it| it.contains(Mode::WUSR));
        Some((process, writing.map(|it| !it.contains(Mode::RUSR)).max()?))
    };
    numeric_entries("/proc")
        .ok()?
        .map(Thread)
        .find_map(as_writer)
}

/// The process of the run that holds the far end of a pseudo-terminal. Any other holder is taken
/// for a person's terminal emulator.
fn terminal_holder(reader: Thread, fd: u32) -> Option<Thread> {
    let device = match reader.fd_stat(fd).ok()?.rdev {
        own if own == makedev(5, 0) => reader.terminal()?,
        device => device,
    };
    let holds = |process: &Thread| {
        let is_master = |&(fd, file): &(u32, CachedStat)| {
            let info = || process.read(&format!("fdinfo/{fd}")).map(ProcFields);
            file.rdev == makedev(5, 2)
                && info().and_then(|it| it.first("tty-index")).ok() == Some(minor(device))
        };
        open_files(*process).any(|it| is_master(&it))
    };
    let us = Thread(std::process::id());
    let outside = HashSet::<i32>::from_iter(tree::ancestors(us.0.cast_signed()).map(|it| it.pid));
    let ancestors = tree::ancestors(reader.tgid().ok()?.cast_signed());
    let inside = ancestors.take_while(|it| !outside.contains(&it.pid));
    inside.map(|it| Thread(it.pid.cast_unsigned())).find(holds)
}
