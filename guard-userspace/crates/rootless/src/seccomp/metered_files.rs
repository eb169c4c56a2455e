//! The open files whose reads are being counted.
//!
//! A budget belongs to the open file, whichever process and descriptor it is read through. The
//! supervisor does not see `close`, and keeps no copy of the file, which would keep its mount busy.
//! So it labels each file with an OFD lock on one byte at a huge random offset.
//! `/proc/PID/fdinfo` shows that lock for exactly that open file.

use std::{
    collections::{HashMap, HashSet},
    io,
    os::fd::RawFd,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use guard_common::limits::access::{Access, Blocking};
use guard_linux::{proc_fields::ProcFields, process, thread::Thread, tree::ProcessTree};

use crate::common::{FileMeter, lock};

const FIRST_LABEL: u64 = 1 << 62;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// A meter takes several KiB, which count against the command's own memory limit.
const FIRST_SWEEP_AT: usize = 256;

pub type SharedMeter = Arc<Mutex<FileMeter>>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum MeterKey {
    Label(u64),
    /// A file that the supervisor never had open. It gets a budget in each process.
    Unlabelled {
        pid: u32,
        mount: u64,
        inode: u64,
    },
}

/// What `/proc/PID/fdinfo` shows about one descriptor, including which meter is its file's.
pub struct OpenFd {
    pub key: MeterKey,
    pub position: u64,
    pub blocking: Blocking,
}

impl OpenFd {
    pub fn of(thread: Thread, fd: u32) -> io::Result<Self> {
        let info = ProcFields(thread.read(&format!("fdinfo/{fd}"))?);
        let locked_byte = |line: &str| line.rsplit(' ').next()?.parse().ok();
        let mut locked_bytes = info.all("lock").filter_map(locked_byte);
        let key = match locked_bytes.find(|&byte| byte >= FIRST_LABEL) {
            Some(label) => MeterKey::Label(label),
            None => MeterKey::Unlabelled {
                pid: thread.tgid()?,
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

#[derive(Default)]
pub struct MeteredFiles {
    table: Mutex<MetersByKey>,
    /// Held throughout a sweep, since one sweep would take another's meters to be in use.
    sweeping: Mutex<()>,
}

#[derive(Default)]
struct MetersByKey {
    meters: HashMap<MeterKey, SharedMeter>,
    sweep_at_len: usize,
    /// Set while some file's total must be reported when it is closed.
    next_sweep: Option<Instant>,
}

impl MeteredFiles {
    pub fn find(&self, key: MeterKey) -> Option<SharedMeter> {
        lock(&self.table).meters.get(&key).cloned()
    }

    /// Starts to meter a file, unless another thread just has. No sweep drops an unread meter while
    /// the result is alive, so the file need not have reached its process yet.
    pub fn add(&self, key: MeterKey, meter: FileMeter) -> SharedMeter {
        let mut table = lock(&self.table);
        let new = || Arc::new(Mutex::new(meter));
        let meter = Arc::clone(table.meters.entry(key).or_insert_with(new));
        if table.meters.len() >= FIRST_SWEEP_AT.max(table.sweep_at_len) {
            table.sweep_at_len = usize::MAX;
            drop(table);
            self.sweep();
        }
        meter
    }

    /// Sweeps then repeat until no total is pending.
    pub fn schedule_sweep(&self) {
        let next_sweep = &mut lock(&self.table).next_sweep;
        next_sweep.get_or_insert_with(|| Instant::now() + SWEEP_INTERVAL);
    }

    pub fn next_sweep(&self) -> Option<Instant> {
        lock(&self.table).next_sweep
    }

    /// Returns once the total of every file that was closed before this call has been reported.
    pub fn report_totals(&self) {
        // A sweep that is under way has cleared `next_sweep`, and may set it again.
        let sweeping = lock(&self.sweeping);
        if self.next_sweep().is_some() {
            self.drop_closed(sweeping);
        }
    }

    /// Drops the meters of files that no process of the run has open, and reports their totals.
    pub fn sweep(&self) {
        self.drop_closed(lock(&self.sweeping));
    }

    fn drop_closed(&self, _sweeping: MutexGuard<()>) {
        let mut meters: Vec<_> = {
            let mut table = lock(&self.table);
            table.next_sweep = None;
            (table.meters.iter())
                .map(|(&key, meter)| (key, Arc::strong_count(meter) > 1, Arc::clone(meter)))
                .collect()
        };
        // A file that has been read has reached its process, whichever thread still has its meter.
        for (_, is_on_its_way, meter) in &mut meters {
            *is_on_its_way &= !lock(meter).has_pending_total();
        }
        let open = open_files();
        for (key, is_on_its_way, meter) in meters {
            let mut meter = lock(&meter);
            if !is_on_its_way && open.as_ref().is_some_and(|open| !open.contains(&key)) {
                lock(&self.table).meters.remove(&key);
                meter.close();
            } else if meter.has_pending_total() {
                self.schedule_sweep();
            }
        }
        let mut table = lock(&self.table);
        table.sweep_at_len = 2 * table.meters.len();
    }
}

/// Labels the open file behind one of our own descriptors.
pub fn label(file: RawFd) -> io::Result<MeterKey> {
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
        0 => Ok(MeterKey::Label(byte)),
        _ => Err(io::Error::last_os_error()),
    }
}

fn open_files() -> Option<HashSet<MeterKey>> {
    let (tree, mut keys) = (ProcessTree::scan().ok()?, HashSet::new());
    for stat in tree.descendants(std::process::id().cast_signed()) {
        let process = Thread(stat.pid.cast_unsigned());
        let fds = process.descriptors().into_iter().flatten();
        keys.extend(fds.filter_map(|fd| Some(OpenFd::of(process, fd).ok()?.key)));
    }
    Some(keys)
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use guard_common::limits::usage::Usage;
    use guard_engine::Scope;

    use super::*;
    use crate::common::{CompiledRun, RefuseBy};

    const POLICY: &str = "
apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata: {name: p}
spec:
  mode: audit
  rules: [{name: r, paths: [/dev/zero], action: cap, maxBytes: 1MiB}]
";

    #[test]
    fn a_total_is_reported_while_a_slow_thread_still_has_the_meter() {
        let policies = guard_policy::parse("test", POLICY).unwrap().policies;
        let scope = Scope::new(policies, "agent", false).unwrap();
        let (run, us) = (
            Arc::new(CompiledRun::new(scope, 1).unwrap()),
            Thread(std::process::id()),
        );
        let file = File::open("/dev/zero").unwrap().into();
        let target = || run.identify(&file, us).unwrap().unwrap();
        let files = MeteredFiles::default();
        let [read, unread] =
            [0, 1].map(|it| files.add(MeterKey::Label(it), FileMeter::new(target(), us)));
        let rules = run.match_rules(&target(), us, &[], Blocking::of(0, Access::Read), || false);
        lock(&read).judge(
            std::slice::from_ref(&run),
            rules.as_slice(),
            Usage::EXHAUSTED,
            0,
            RefuseBy::Errno,
        );
        assert!(lock(&read).has_pending_total());

        files.schedule_sweep();
        files.report_totals();
        assert!(!lock(&read).has_pending_total());
        assert!(
            files
                .find(MeterKey::Label(1))
                .is_some_and(|it| Arc::ptr_eq(&it, &unread))
        );
    }
}
