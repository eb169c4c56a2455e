//! Measures what a stream (an open file that is read in bulk) does to memory and disks.
//!
//! Start at [`StreamMonitor::update`]. An engine passes it a [`MeasureRequest`], and judges the next reads
//! by the [`Measurement`]s that result. Each update takes four steps:
//!
//! 1. `flow` finds the holders: the processes and files that the stream's bytes reach.
//! 2. `memory` and `disk` sample each pool (host memory, cgroup, filesystem) that those use.
//! 3. `judge` decides, from the samples alone, how much more the stream may take from each pool.
//! 4. `assessment` picks the pool that is nearest to its limit.
//!
//! [`ShortageMonitor`] is apart from streams: it notices any process that is using up memory.
//!
//! This crate knows no engine and has no timer. `docs/concepts/streams.md` explains the design.

mod assessment;
mod btrfs;
mod cgroups;
mod discard;
mod disk;
mod flow;
mod judge;
mod kubelet;
mod memory;
mod shortage;
mod statfs;
mod visibility;

use std::{
    collections::HashMap,
    io,
    os::unix::ffi::OsStringExt,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use bytemuck::Zeroable;
use guard_common::limits::stream::{Harm, MAX_REQUEST_GAP_NS, MeasureRequest, Measurement};
use guard_linux::thread::Thread;

use self::{
    assessment::Assessment,
    discard::DiscardDetector,
    disk::{DiskSampler, FilesystemCache},
    flow::Flow,
    judge::{PoolSample, ResourcePool, SharedUsage, StreamUsage},
    memory::{HostMemory, MemorySampler},
    visibility::warn_if_hidden,
};
pub use self::{
    cgroups::MemoryCgroups,
    shortage::{Culprit, ProcessSizes, Severity, Shortage, ShortageMonitor, ShortageQuery},
};

/// It takes this many measurements to find a stream's holders, and to see them grow.
const WARM_UP: u32 = 4;

/// The state that all the streams of one engine share.
#[derive(Default)]
pub struct Resources {
    cgroups: MemoryCgroups,
    filesystems: Mutex<FilesystemCache>,
    usage: Mutex<SharedUsage>,
}

impl Resources {
    /// Finds the cgroup mounts now, so that the first measurement is fast. Later calls are free.
    pub fn find_cgroups(&self) {
        self.cgroups.mounts();
    }

    /// How much more memory a process can take.
    pub fn memory_left_to(&self, process: Thread) -> io::Result<u64> {
        let host = HostMemory::read()?;
        let limits = self.cgroups.limits_of(process).unwrap_or_default();
        let in_cgroups = limits.iter().filter_map(|it| it.left(host.free_swap));
        Ok(in_cgroups.fold(host.available, Ord::min))
    }
}

/// Measures one open file. It starts afresh whenever a new stream begins on that file.
pub struct StreamMonitor {
    measurements: [Measurement; Harm::ALL.len()],
    measured_at: Instant,
    stream: Option<MonitoredStream>,
}

struct MonitoredStream {
    flow: Flow,
    memory: MemorySampler,
    disk: DiskSampler,
    discard: DiscardDetector,
    usage: HashMap<ResourcePool, StreamUsage>,
    /// The time of the first measurement, and the bytes delivered by then.
    first: (Instant, u64),
    sample_count: u32,
    /// What was left in the emptiest pool, at the last measurement.
    least_left: u64,
    is_crowd_at_margin: bool,
}

impl Default for StreamMonitor {
    fn default() -> Self {
        Self {
            measurements: Zeroable::zeroed(),
            measured_at: Instant::now(),
            stream: None,
        }
    }
}

impl StreamMonitor {
    pub fn measurement(&self, harm: Harm) -> &Measurement {
        &self.measurements[harm as usize]
    }

    /// Makes the next update take a measurement.
    pub fn make_due(&mut self) {
        self.measurements.iter_mut().for_each(|it| it.next_at = 0);
    }

    /// Whether `coming` more bytes, after `bytes`, may make the stream a runaway.
    pub fn is_near_harm(&self, bytes: u64, coming: u64) -> bool {
        (self.stream.iter()).any(|it| it.sample_count <= WARM_UP && it.least_left <= coming)
            || (self.measurements.iter()).any(|it| it.is_runaway(bytes, coming))
    }

    /// False only once the stream has been measured often enough to show that nobody keeps it.
    pub fn may_fill_memory(&self) -> bool {
        (self.stream.iter()).any(|it| it.sample_count <= WARM_UP)
            || self.measurement(Harm::Memory).used != 0
    }

    /// Whether a crowd of streams has taken a memory pool that this stream uses down to the margin.
    pub fn is_crowd_at_margin(&self) -> bool {
        self.stream.as_ref().is_some_and(|it| it.is_crowd_at_margin)
    }

    pub fn age(&self) -> Duration {
        self.measured_at.elapsed()
    }

    /// Measures the stream if that is due before a read of `read_size`. Returns whether it did.
    pub fn update(
        &mut self,
        request: &MeasureRequest,
        read_size: u64,
        resources: &Resources,
    ) -> bool {
        if request.started_ns != self.measurements[0].started_ns {
            *self = Self::default();
        }
        let bytes = request.bytes;
        let is_due = |last: &Measurement| {
            // Measure again rather than refuse a waiting reader on old figures. A stream that
            // read on after it was found to be a runaway is not being refused, so skip that.
            let is_stale = bytes > last.at_bytes && last.grows_until > last.at_bytes;
            bytes >= last.next_at || is_stale && last.is_runaway(bytes, read_size)
        };
        let is_fresh = self.age() < Duration::from_nanos(MAX_REQUEST_GAP_NS / 2);
        if is_fresh && !self.measurements.iter().any(is_due) {
            return false;
        }
        let reader = Thread(request.pid as u32);
        let streamed = bytes.saturating_sub(request.origin);
        let stream = (self.stream).get_or_insert_with(|| MonitoredStream::new(reader, streamed));
        let assessments = stream.measure(reader, streamed, request.limits, resources);
        self.measured_at = Instant::now();
        let stride = assessments.iter().map(|it| it.stride).min().unwrap_or(0);
        let seconds = (self.measured_at - stream.first.0).as_secs_f64();
        self.measurements = assessments.map(|it| it.into_measurement(request, stride, seconds));
        true
    }
}

impl MonitoredStream {
    fn new(reader: Thread, streamed: u64) -> Self {
        Self {
            flow: Flow::new(reader),
            memory: MemorySampler::default(),
            disk: DiskSampler::default(),
            discard: DiscardDetector::default(),
            usage: HashMap::new(),
            first: (Instant::now(), streamed),
            sample_count: 0,
            least_left: u64::MAX,
            is_crowd_at_margin: false,
        }
    }

    fn measure(
        &mut self,
        reader: Thread,
        streamed: u64,
        limits: [u64; Harm::ALL.len()],
        resources: &Resources,
    ) -> [Assessment; Harm::ALL.len()] {
        let followed = self.flow.advance(reader, streamed);
        let host = HostMemory::read();
        (self.sample_count, self.least_left) = (self.sample_count.saturating_add(1), u64::MAX);
        Harm::ALL.map(|harm| {
            let limit = limits[harm as usize];
            if limit == u64::MAX {
                return Assessment::harmless();
            }
            let errors = [followed.as_ref().err(), host.as_ref().err()];
            (errors.into_iter().flatten()).for_each(|error| warn_if_hidden(harm, reader, error));
            let samples = match (harm, &host) {
                (Harm::Discarded, _) => {
                    let discards = self.discard.is_discarding(self.flow.reader(), streamed);
                    return Assessment::of_discarding(discards, streamed, self.first.1, limit);
                }
                (_, Err(_)) => Vec::new(),
                (Harm::Memory, Ok(host)) => {
                    self.memory.sample(&self.flow, host, &resources.cgroups)
                }
                (Harm::Disk, Ok(host)) => {
                    (self.disk).sample(&self.flow, host.dirty, &mut lock(&resources.filesystems))
                }
            };
            let assessment = self.judge(&samples, streamed, limit, resources);
            if harm == Harm::Memory {
                let shared = lock(&resources.usage);
                self.is_crowd_at_margin =
                    samples.iter().any(|it| shared.is_crowd_at_margin(&it.pool));
            }
            // The next measurement may find a new file or consumer, so take it soon.
            assessment.limit_stride(streamed / 2)
        })
    }

    fn judge(
        &mut self,
        samples: &[PoolSample],
        streamed: u64,
        limit: u64,
        resources: &Resources,
    ) -> Assessment {
        let (now, mut shared) = (Instant::now(), lock(&resources.usage));
        let verdicts: Vec<_> = (samples.iter())
            .map(|sample| {
                let usage = (self.usage.entry(sample.pool.clone()))
                    .or_insert_with(|| StreamUsage::new(sample, streamed, now, &mut shared));
                usage.judge(sample, streamed, now, &mut shared)
            })
            .collect();
        drop(shared);
        self.least_left = (samples.iter().map(|it| it.left)).fold(self.least_left, Ord::min);
        tracing::trace!(streamed, ?samples, ?verdicts);
        Assessment::of_verdicts(&verdicts, limit, |worst| self.place(&samples[worst].pool))
    }

    /// The path that names a pool in events: the cgroup, or the file that is being written.
    fn place(&self, pool: &ResourcePool) -> Vec<u8> {
        let path = match pool {
            ResourcePool::HostMemory => None,
            ResourcePool::Cgroup(cgroup) => Some(cgroup.clone()),
            ResourcePool::Filesystem(device) => self.disk.path_on(&self.flow, *device),
        };
        path.unwrap_or_default().into_os_string().into_vec()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
