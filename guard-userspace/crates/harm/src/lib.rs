//! Measures the harm that a stream is doing, for every engine.
//!
//! An engine passes each [`Notice`] to the stream's [`Watch`], and judges its reads by the
//! [`Gauge`]s that come back. A watch follows the stream's [`flow`], finds what is left of the
//! [`memory`] and the [`disk`]s that it draws on, and puts that to the [`judge`].
//! Nothing here has a timer: a stream that stops is measured no more.

mod btrfs;
mod cgroups;
mod discard;
mod disk;
mod errand;
mod flow;
mod gauge;
mod judge;
mod kubelet;
mod memory;

use std::{
    collections::HashMap,
    io,
    os::unix::ffi::OsStrExt,
    sync::{Mutex, MutexGuard, Once, PoisonError},
    time::{Duration, Instant},
};

use bytemuck::Zeroable;
use guard_common::limits::stream::{Gauge, Harm, LONGEST_NOTICE_GAP_NS, Notice};
use guard_linux::thread::Thread;
use guard_policy::caps;

pub use self::cgroups::Hierarchy;
use self::{
    discard::Discard,
    disk::{Disk, Filesystems},
    flow::Flow,
    gauge::Measure,
    judge::{Account, Ledger, Pool, Supply},
    memory::{HostMemory, Memory},
};

/// What all the streams of one engine draw on.
#[derive(Default)]
pub struct Resources {
    cgroups: Hierarchy,
    filesystems: Mutex<Filesystems>,
    ledger: Mutex<Ledger>,
}

impl Resources {
    /// Does the dear part of a first measurement now. Only the first call costs anything.
    pub fn find_cgroups(&self) {
        self.cgroups.mounts();
    }

    /// How much more memory a process can take.
    pub fn memory_left_to(&self, process: Thread) -> io::Result<u64> {
        memory::left_to(process, &self.cgroups)
    }
}

/// Follows one open file, from stream to stream.
pub struct Watch {
    gauges: [Gauge; Harm::ALL.len()],
    measured: Instant,
    stream: Option<Stream>,
}

struct Stream {
    flow: Flow,
    memory: Memory,
    disk: Disk,
    discard: Discard,
    accounts: HashMap<Pool, Account>,
    /// When it was first measured, and how much it had delivered.
    first: (Instant, u64),
    measurements: u32,
    /// Of all that it draws on, at the last measurement.
    least_left: u64,
    /// Whether a crowd had then taken some of that memory down to the margin.
    is_overrun: bool,
}

impl Default for Watch {
    fn default() -> Self {
        Self {
            gauges: Zeroable::zeroed(),
            measured: Instant::now(),
            stream: None,
        }
    }
}

impl Watch {
    pub fn gauge(&self, harm: Harm) -> &Gauge {
        &self.gauges[harm as usize]
    }

    pub fn make_due(&mut self) {
        self.gauges.iter_mut().for_each(|gauge| gauge.next_at = 0);
    }

    /// Whether `coming` more bytes, after `bytes`, may make it a runaway.
    pub fn is_near_harm(&self, bytes: u64, coming: u64) -> bool {
        /// It takes this many to find a stream's holders, and to see them grow.
        const FIRST_MEASUREMENTS: u32 = 4;
        let is_untried =
            |it: &Stream| it.measurements <= FIRST_MEASUREMENTS && it.least_left <= coming;
        self.stream.as_ref().is_some_and(is_untried)
            || self.gauges.iter().any(|it| it.is_runaway(bytes, coming))
    }

    /// Whether a crowd of streams has taken the memory that this one draws on down to the margin.
    pub fn is_overrun(&self) -> bool {
        self.stream.as_ref().is_some_and(|it| it.is_overrun)
    }

    pub fn age(&self) -> Duration {
        self.measured.elapsed()
    }

    /// Measures the stream if that is due before `request` more bytes are read, and says whether it was.
    pub fn update(&mut self, notice: &Notice, request: u64, resources: &Resources) -> bool {
        if notice.started_ns != self.gauges[0].started_ns {
            *self = Self::default();
        }
        // Where the reader waits, it is never refused on an old measurement.
        let is_due = |gauge: &Gauge| {
            // One that was found to be a runaway, and has read on, is not being refused for it.
            let is_in_doubt = notice.bytes > gauge.at_bytes && gauge.follows > gauge.at_bytes;
            notice.bytes >= gauge.next_at || is_in_doubt && gauge.is_runaway(notice.bytes, request)
        };
        let is_fresh = self.age() < Duration::from_nanos(LONGEST_NOTICE_GAP_NS / 2);
        if is_fresh && !self.gauges.iter().any(is_due) {
            return false;
        }
        let (reader, streamed) = (
            Thread(notice.pid as u32),
            notice.bytes.saturating_sub(notice.origin),
        );
        let stream = (self.stream).get_or_insert_with(|| Stream::new(reader, streamed));
        let measures = stream.measure(reader, streamed, notice.limits, resources);
        self.measured = Instant::now();
        let stride = measures
            .iter()
            .map(|it| it.stride)
            .min()
            .unwrap_or_default();
        let seconds = (self.measured - stream.first.0).as_secs_f64();
        self.gauges = measures.map(|it| it.into_gauge(notice, stride, seconds));
        true
    }
}

impl Stream {
    fn new(reader: Thread, streamed: u64) -> Self {
        Self {
            flow: Flow::new(reader),
            memory: Memory::default(),
            disk: Disk::default(),
            discard: Discard::default(),
            accounts: HashMap::new(),
            first: (Instant::now(), streamed),
            measurements: 0,
            least_left: u64::MAX,
            is_overrun: false,
        }
    }

    fn measure(
        &mut self,
        reader: Thread,
        streamed: u64,
        limits: [u64; Harm::ALL.len()],
        resources: &Resources,
    ) -> [Measure; Harm::ALL.len()] {
        let sight = self.flow.advance(reader, streamed);
        let host = HostMemory::now();
        (self.measurements, self.least_left) = (self.measurements.saturating_add(1), u64::MAX);
        Harm::ALL.map(|harm| {
            let limit = limits[harm as usize];
            if limit == u64::MAX {
                return Measure::default();
            }
            let errors = [sight.as_ref().err(), host.as_ref().err()];
            (errors.into_iter().flatten()).for_each(|error| warn_if_hidden(harm, reader, error));
            let supplies = match (harm, &host) {
                (Harm::Discarded, _) => {
                    let is_discarding = self.discard.is_discarding(self.flow.reader(), streamed);
                    return Measure::of_discarding(is_discarding, streamed, self.first.1, limit);
                }
                (_, Err(_)) => Vec::new(),
                (Harm::Memory, &Ok(host)) => {
                    self.memory.supplies(&self.flow, host, &resources.cgroups)
                }
                (Harm::Disk, Ok(host)) => {
                    (self.disk).supplies(&self.flow, host.dirty, &mut lock(&resources.filesystems))
                }
            };
            let measure = self.judge(&supplies, streamed, limit, resources);
            if harm == Harm::Memory {
                let ledger = lock(&resources.ledger);
                self.is_overrun = supplies.iter().any(|it| ledger.is_overrun(&it.pool));
            }
            // A file may be opened, or a consumer found, at the next look.
            measure.within(gauge::first_strides(streamed))
        })
    }

    fn judge(
        &mut self,
        supplies: &[Supply],
        streamed: u64,
        limit: u64,
        resources: &Resources,
    ) -> Measure {
        let (now, mut ledger) = (Instant::now(), lock(&resources.ledger));
        let verdicts: Vec<_> = (supplies.iter())
            .map(|supply| {
                let account = (self.accounts.entry(supply.pool.clone()))
                    .or_insert_with(|| Account::open(supply, streamed, now, &mut ledger));
                account.judge(supply, streamed, now, &mut ledger)
            })
            .collect();
        drop(ledger);
        self.least_left = (supplies.iter().map(|it| it.left)).fold(self.least_left, Ord::min);
        tracing::trace!(streamed, ?supplies, ?verdicts);
        Measure::of_verdicts(&verdicts, limit, |worst| self.place(&supplies[worst].pool))
    }

    /// The cgroup, or the file that is being written.
    fn place(&self, pool: &Pool) -> Vec<u8> {
        let path = match pool {
            Pool::HostMemory => None,
            Pool::Cgroup(cgroup) => Some(cgroup.clone()),
            Pool::Filesystem(device) => self.flow.stages().into_iter().find_map(|stage| {
                let store = stage.stores().iter().find(|it| it.device == *device)?;
                stage.process.target(&format!("fd/{}", store.number)).ok()
            }),
        };
        path.unwrap_or_default().as_os_str().as_bytes().to_vec()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A reader that has just ended is no failure.
fn warn_if_hidden(harm: Harm, reader: Thread, error: &io::Error) {
    static WARNED: [Once; Harm::ALL.len()] = [const { Once::new() }; Harm::ALL.len()];
    let is_hidden = reader.0 == 0 || reader.read("comm").is_ok() && reader.target("exe").is_ok();
    if is_hidden
        || error.kind() == io::ErrorKind::PermissionDenied
            && reader.status().is_ok_and(|it| it.private_bytes() != 0)
    {
        WARNED[harm as usize].call_once(|| {
            tracing::warn!(
                "`{}` may never trip for some readers, as the guard cannot see enough of them: {error}; \
                 it needs their pid namespace, /sys/fs/cgroup and, for other users, CAP_SYS_PTRACE",
                caps::key(harm.kind()).unwrap_or_default()
            );
        });
    }
}
