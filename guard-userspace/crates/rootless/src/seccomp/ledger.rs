//! The open files that are being counted.
//!
//! A budget belongs to the open file, whichever process and descriptor it is
//! read through. The supervisor sees no `close` and keeps no copy, which would
//! keep a mount busy. It labels each file with a lock on one far-off byte
//! instead: `/proc/PID/fdinfo` shows that lock for exactly that open file.

use std::{
    collections::{HashMap, HashSet},
    io,
    os::fd::RawFd,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use guard_common::limits::decision::{Access, Blocking};
use guard_linux::{
    process,
    thread::{Fields, Thread},
    tree::Tree,
};

use crate::common::{Meter, lock};

const FIRST_LABEL: u64 = 1 << 62;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// A meter takes several KiB, which count against the command's own memory limit.
const FIRST_SWEEP_AT: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    Label(u64),
    /// One that the supervisor has never held has a budget in each process.
    Foreign {
        process: u32,
        mount: u64,
        inode: u64,
    },
}

/// What `/proc` says about one descriptor.
pub struct Descriptor {
    pub key: Key,
    pub position: u64,
    pub blocking: Blocking,
}

impl Descriptor {
    pub fn of(thread: Thread, number: u32) -> io::Result<Self> {
        let info = Fields(thread.read(&format!("fdinfo/{number}"))?);
        let mut locked_bytes = info
            .all("lock")
            .filter_map(|lock| lock.rsplit(' ').next()?.parse().ok());
        let key = match locked_bytes.find(|&byte| byte >= FIRST_LABEL) {
            Some(label) => Key::Label(label),
            None => Key::Foreign {
                process: thread.process()?,
                mount: info.first("mnt_id")?,
                inode: info.first("ino")?,
            },
        };
        Ok(Self {
            key,
            position: info.first::<i64>("pos")? as u64,
            blocking: Blocking::of(info.open_flags().unwrap_or(0), Access::Read),
        })
    }
}

pub struct Ledger(Mutex<Books>);

struct Books {
    files: HashMap<Key, Arc<Mutex<Meter>>>,
    sweep_at_len: usize,
    /// Set while some file's total is awaited.
    sweep_at: Option<Instant>,
}

impl Ledger {
    pub fn new() -> Self {
        Self(Mutex::new(Books {
            files: HashMap::new(),
            sweep_at_len: FIRST_SWEEP_AT,
            sweep_at: None,
        }))
    }

    pub fn find(&self, key: Key) -> Option<Arc<Mutex<Meter>>> {
        lock(&self.0).files.get(&key).cloned()
    }

    /// Starts to count a file, unless another thread just has. No sweep forgets the file
    /// while the result is held, so it need not have reached its process yet.
    pub fn add(&self, key: Key, meter: Meter) -> Arc<Mutex<Meter>> {
        let mut books = lock(&self.0);
        let entry = books
            .files
            .entry(key)
            .or_insert_with(|| Arc::new(Mutex::new(meter)));
        let meter = Arc::clone(entry);
        if books.files.len() >= books.sweep_at_len {
            books.sweep_at_len = usize::MAX;
            drop(books);
            self.sweep();
        }
        meter
    }

    /// Has closed files looked for, until no total is awaited.
    pub fn await_total(&self) {
        lock(&self.0)
            .sweep_at
            .get_or_insert_with(|| Instant::now() + SWEEP_INTERVAL);
    }

    /// When a [`sweep`](Self::sweep) is due.
    pub fn deadline(&self) -> Option<Instant> {
        lock(&self.0).sweep_at
    }

    /// Forgets the files that no process of the run has open, and reports their totals.
    pub fn sweep(&self) {
        let files: Vec<_> = {
            let mut books = lock(&self.0);
            books.sweep_at = None;
            (books.files.iter())
                .map(|(&key, meter)| (key, Arc::strong_count(meter) > 1, Arc::clone(meter)))
                .collect()
        };
        let open = open_files();
        for (key, is_in_hand, meter) in files {
            let mut meter = lock(&meter);
            if !is_in_hand && open.as_ref().is_some_and(|open| !open.contains(&key)) {
                lock(&self.0).files.remove(&key);
                meter.close();
            } else if meter.awaits_total() {
                self.await_total();
            }
        }
        let mut books = lock(&self.0);
        books.sweep_at_len = FIRST_SWEEP_AT.max(2 * books.files.len());
    }
}

/// Labels the open file behind one of our own descriptors.
pub fn label(file: RawFd) -> io::Result<Key> {
    let byte = FIRST_LABEL | process::random()? >> 3;
    let shared_lock = libc::flock {
        l_type: libc::F_RDLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: byte as _,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: the kernel only reads the structure that this command takes.
    match unsafe { libc::fcntl(file, libc::F_OFD_SETLK, &raw const shared_lock) } {
        0 => Ok(Key::Label(byte)),
        _ => Err(io::Error::last_os_error()),
    }
}

fn open_files() -> Option<HashSet<Key>> {
    let mut keys = HashSet::new();
    for stat in Tree::now()
        .ok()?
        .descendants(std::process::id().cast_signed())
    {
        let process = Thread(stat.pid.cast_unsigned());
        let numbers = process.descriptors().into_iter().flatten();
        keys.extend(numbers.filter_map(|number| Some(Descriptor::of(process, number).ok()?.key)));
    }
    Some(keys)
}
