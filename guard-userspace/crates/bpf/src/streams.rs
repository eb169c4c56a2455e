//! Answers the programs' requests to measure a stream, on a thread that nothing else can delay.

use std::{
    collections::{HashMap, HashSet},
    io::{self, PipeReader, PipeWriter},
    mem::offset_of,
    os::fd::AsFd,
    sync::Once,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use bytemuck::Zeroable;
use guard_common::{
    abi::{quota::Charge, slot::FileSlot},
    limits::stream::{Harm, MAX_REQUEST_GAP_NS, MAX_STREAMS, MeasureRequest, Measurement},
};
use guard_events::model::run_name;
use guard_harm::{MemoryCgroups, Resources, StreamMonitor};
use guard_linux::{host::monotonic_ns, wait};

use crate::{
    maps,
    maps::{Hash, MapSet, Plain},
};

/// A live stream sends requests far more often than this.
const LONGEST_SILENCE: Duration = Duration::from_nanos(6 * MAX_REQUEST_GAP_NS);

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// How long the programs judge a crowd by themselves. Measuring a later stream renews it.
const CROWD_NS: u64 = 100_000_000;

/// A [`FileSlot`] as words, and the indexes of two of them.
type SlotWords = [u64; size_of::<FileSlot>() / 8];
const BYTES: usize = offset_of!(FileSlot, open.bytes) / 8;
const RUN: usize = (offset_of!(FileSlot, charge) + offset_of!(Charge, run)) / 8;

/// Readers do not wait to be measured, so many of them must not keep this thread off the CPUs.
const NICENESS: i32 = -20;

/// The thread ends when this is dropped.
pub struct MeasuringThread {
    _running: PipeWriter,
}

impl MeasuringThread {
    pub fn start(maps: &MapSet) -> Result<Self> {
        let monitors = StreamMonitors::new(maps)?;
        let mut ring: RingBuf<MapData> = maps.view("NOTICES")?;
        // Drops the requests that piled up while no guard ran. A live stream asks again.
        take_requests(&mut ring);
        let (stopped, running) = io::pipe()?;
        (thread::Builder::new().name("streams".into()))
            .spawn(move || listen(ring, &stopped, monitors))?;
        Ok(Self { _running: running })
    }
}

fn listen(mut ring: RingBuf<MapData>, stopped: &PipeReader, mut monitors: StreamMonitors) {
    MemoryCgroups::enter_host_namespace();
    if let Err(error) = rustix::process::setpriority_process(None, NICENESS) {
        tracing::debug!("streams are measured at the usual priority: {error}");
    }
    while let [_, false] = wait::until_readable([Some(ring.as_fd()), Some(stopped.as_fd())], None) {
        (take_requests(&mut ring).into_iter()).for_each(|request| monitors.answer(request));
    }
}

/// The latest request of each file.
fn take_requests(ring: &mut RingBuf<MapData>) -> Vec<MeasureRequest> {
    let items = std::iter::from_fn(|| {
        ring.next()
            .map(|it| bytemuck::try_pod_read_unaligned::<MeasureRequest>(&it))
    });
    // The limit is more than the ring holds, and ends the loop however fast requests come.
    let latest: HashMap<_, _> = items
        .take(4 * MAX_STREAMS)
        .flatten()
        .map(|it| (it.file, it))
        .collect();
    latest.into_values().collect()
}

/// The monitor of each stream, and its measurements in the kernel.
struct StreamMonitors {
    /// By the address of the open file, each with its run.
    monitors: HashMap<u64, (u64, StreamMonitor)>,
    /// The runs that are marked in the kernel as having a crowd.
    crowds: HashSet<u64>,
    swept: Instant,
    published: Hash<[u64; 2], Measurement>,
    files: Hash<u64, SlotWords>,
    resources: Resources,
}

impl StreamMonitors {
    fn new(maps: &MapSet) -> Result<Self> {
        let published = maps.view("GAUGES")?;
        let inherited = maps::keys::<[u64; 2], _>(&published).into_iter();
        Ok(Self {
            monitors: (inherited.map(|[file, _]| (file, Default::default()))).collect(),
            crowds: HashSet::new(),
            swept: Instant::now(),
            published,
            files: maps.view("FILES")?,
            resources: Resources::default(),
        })
    }

    fn answer(&mut self, mut request: MeasureRequest) {
        let slot = self.files.get(&Plain(request.file), 0).ok();
        let Some(Plain(slot)) = slot.filter(|it| self.has_room_for(request.file, it.0[RUN])) else {
            return;
        };
        // The reader has gone on since it asked.
        request.bytes = request.bytes.max(slot[BYTES]);
        let (run, monitor) = self.monitors.entry(request.file).or_default();
        *run = slot[RUN];
        if !monitor.update(&request, 0, &self.resources) {
            return;
        }
        for harm in Harm::ALL {
            let (key, value) = ([request.file, harm as u64], *monitor.measurement(harm));
            // If the kernel has no memory for the entry now, the stream asks again.
            if self.published.insert(Plain(key), Plain(value), 0).is_err() {
                monitor.make_due();
            }
        }
        if monitor.is_crowd_at_margin() {
            self.mark_crowd(slot[RUN]);
        }
    }

    fn mark_crowd(&mut self, run: u64) {
        let crowd = Measurement {
            next_at: monotonic_ns() + CROWD_NS,
            ..Measurement::zeroed()
        };
        // If there is no room for the entry, each stream is still measured in its turn.
        let _ = self.published.insert(crowd_key(run), Plain(crowd), 0);
        self.crowds.insert(run);
    }

    /// A run may have as many monitors as are still free, so one that floods leaves half to others.
    fn has_room_for(&mut self, file: u64, run: u64) -> bool {
        static FULL: Once = Once::new();
        if self.monitors.contains_key(&file) {
            return true;
        }
        if self.swept.elapsed() >= SWEEP_INTERVAL {
            self.drop_ended_streams();
        }
        let of_run = self.monitors.values().filter(|it| it.0 == run).count();
        let has_room = of_run < MAX_STREAMS.saturating_sub(self.monitors.len());
        if !has_room {
            FULL.call_once(|| {
                tracing::warn!(
                    "run {} has {of_run} streams at once: the limits by harm do not hold for more",
                    run_name(run)
                );
            });
        }
        has_room
    }

    fn drop_ended_streams(&mut self) {
        self.swept = Instant::now();
        self.crowds.retain(|&run| {
            let measurement = self.published.get(&crowd_key(run), 0);
            let is_current = measurement.is_ok_and(|it| it.0.crowd_expires_ns() >= monotonic_ns());
            if !is_current {
                let _ = self.published.remove(&crowd_key(run));
            }
            is_current
        });
        self.monitors.retain(|&file, (_, monitor)| {
            let is_live =
                monitor.age() < LONGEST_SILENCE && self.files.get(&Plain(file), 0).is_ok();
            for harm in Harm::ALL.into_iter().filter(|_| !is_live) {
                let _ = self.published.remove(&Plain([file, harm as u64]));
            }
            is_live
        });
    }
}

fn crowd_key(run: u64) -> Plain<[u64; 2]> {
    Plain([run, Harm::Memory as u64])
}
