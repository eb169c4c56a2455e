//! Answers the hooks' notices with gauges, on a thread that nothing else can hold up.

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
    abi::{share::Charge, slot::FileSlot},
    limits::stream::{Gauge, Harm, LONGEST_NOTICE_GAP_NS, MAX_STREAMS, Notice},
};
use guard_events::model::run_name;
use guard_harm::{Hierarchy, Resources, Watch};
use guard_linux::{host::monotonic_ns, wait};

use crate::{
    maps,
    maps::{Hash, MapSet, Plain},
};

/// A stream that lives sends notices far more often than this.
const LONGEST_SILENCE: Duration = Duration::from_nanos(6 * LONGEST_NOTICE_GAP_NS);

const SWEEP_REST: Duration = Duration::from_secs(1);

/// How long the hooks judge a crowd by themselves. A stream that comes later is measured, which renews it.
const CROWD_NS: u64 = 100_000_000;

/// A [`FileSlot`], and two of its words.
type SlotWords = [u64; size_of::<FileSlot>() / 8];
const BYTES: usize = offset_of!(FileSlot, open.bytes) / 8;
const RUN: usize = (offset_of!(FileSlot, charge) + offset_of!(Charge, run)) / 8;

/// No reader waits to be measured, so a crowd of them must not keep the measuring from a CPU.
const NICENESS: i32 = -20;

/// The thread ends when this is dropped.
pub struct Gauges {
    _running: PipeWriter,
}

impl Gauges {
    pub fn start(maps: &MapSet) -> Result<Self> {
        let board = Board::new(maps)?;
        let mut ring: RingBuf<MapData> = maps.view("NOTICES")?;
        // These piled up while no guard ran. A stream that still lives asks again.
        take_notices(&mut ring);
        let (stopped, running) = io::pipe()?;
        (thread::Builder::new().name("streams".into()))
            .spawn(move || listen(ring, &stopped, board))?;
        Ok(Self { _running: running })
    }
}

fn listen(mut ring: RingBuf<MapData>, stopped: &PipeReader, mut board: Board) {
    Hierarchy::enter_the_hosts_namespace();
    if let Err(error) = rustix::process::setpriority_process(None, NICENESS) {
        tracing::debug!("streams are measured at the usual priority: {error}");
    }
    while let [_, false] = wait::until_readable([Some(ring.as_fd()), Some(stopped.as_fd())], None) {
        (take_notices(&mut ring).into_iter()).for_each(|notice| board.answer(notice));
    }
}

/// The latest notice of each file.
fn take_notices(ring: &mut RingBuf<MapData>) -> Vec<Notice> {
    let items = std::iter::from_fn(|| {
        ring.next()
            .map(|it| bytemuck::try_pod_read_unaligned::<Notice>(&it))
    });
    // More than the ring holds, yet it ends however fast they come.
    let latest: HashMap<_, _> = items
        .take(4 * MAX_STREAMS)
        .flatten()
        .map(|it| (it.file, it))
        .collect();
    latest.into_values().collect()
}

/// The watches, and their gauges in the kernel.
struct Board {
    /// By file, each with its run.
    watches: HashMap<u64, (u64, Watch)>,
    /// The runs that have a gauge of their own.
    crowds: HashSet<u64>,
    swept: Instant,
    gauges: Hash<[u64; 2], Gauge>,
    files: Hash<u64, SlotWords>,
    resources: Resources,
}

impl Board {
    fn new(maps: &MapSet) -> Result<Self> {
        let gauges = maps.view("GAUGES")?;
        let inherited = maps::keys::<[u64; 2], _>(&gauges).into_iter();
        Ok(Self {
            watches: (inherited.map(|[file, _]| (file, Default::default()))).collect(),
            crowds: HashSet::new(),
            swept: Instant::now(),
            gauges,
            files: maps.view("FILES")?,
            resources: Resources::default(),
        })
    }

    fn answer(&mut self, mut notice: Notice) {
        let slot = self.files.get(&Plain(notice.file), 0).ok();
        let Some(Plain(slot)) = slot.filter(|it| self.has_room_for(notice.file, it.0[RUN])) else {
            return;
        };
        // The reader has not waited.
        notice.bytes = notice.bytes.max(slot[BYTES]);
        let (run, watch) = self.watches.entry(notice.file).or_default();
        *run = slot[RUN];
        if !watch.update(&notice, 0, &self.resources) {
            return;
        }
        for harm in Harm::ALL {
            let (key, gauge) = ([notice.file, harm as u64], *watch.gauge(harm));
            // Without memory for it now, the stream asks again.
            if self.gauges.insert(Plain(key), Plain(gauge), 0).is_err() {
                watch.make_due();
            }
        }
        if watch.is_overrun() {
            self.leave_crowd_to_hooks(slot[RUN]);
        }
    }

    fn leave_crowd_to_hooks(&mut self, run: u64) {
        let gauge = Gauge {
            next_at: monotonic_ns() + CROWD_NS,
            ..Gauge::zeroed()
        };
        // Without room for it, each stream is still measured in its turn.
        let _ = self.gauges.insert(crowd_key(run), Plain(gauge), 0);
        self.crowds.insert(run);
    }

    /// A run may have as many watches as are still free, so one that floods leaves half.
    fn has_room_for(&mut self, file: u64, run: u64) -> bool {
        static FULL: Once = Once::new();
        if self.watches.contains_key(&file) {
            return true;
        }
        if self.swept.elapsed() >= SWEEP_REST {
            self.drop_ended_streams();
        }
        let of_run = self.watches.values().filter(|it| it.0 == run).count();
        let has_room = of_run < MAX_STREAMS.saturating_sub(self.watches.len());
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
            let gauge = self.gauges.get(&crowd_key(run), 0);
            let holds = gauge.is_ok_and(|it| it.0.next_at >= monotonic_ns());
            if !holds {
                let _ = self.gauges.remove(&crowd_key(run));
            }
            holds
        });
        self.watches.retain(|&file, (_, watch)| {
            let lives = watch.age() < LONGEST_SILENCE && self.files.get(&Plain(file), 0).is_ok();
            for harm in Harm::ALL.into_iter().filter(|_| !lives) {
                let _ = self.gauges.remove(&Plain([file, harm as u64]));
            }
            lives
        });
    }
}

fn crowd_key(run: u64) -> Plain<[u64; 2]> {
    Plain([run, Harm::Memory as u64])
}
