//! Answers the hooks' notices with gauges, on threads that nothing else can hold up.

use std::{
    collections::HashMap,
    io::{self, PipeReader, PipeWriter},
    os::fd::AsFd,
    sync::{Arc, Once, mpsc},
    thread,
    time::Duration,
};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use guard_common::{
    slot::FileSlot,
    stream::{Gauge, Harm, LONGEST_NOTICE_GAP_NS, MAX_STREAMS, Notice},
};

use super::maps::{self, Hash, MapSet, Plain};
use crate::{
    stream::{Hierarchy, Watch},
    sys::wait,
};

/// A stream that lives sends notices far more often than this.
const LONGEST_SILENCE: Duration = Duration::from_nanos(6 * LONGEST_NOTICE_GAP_NS);

/// A [`FileSlot`], whose first word is the file's byte count.
type SlotWords = [u64; size_of::<FileSlot>() / 8];
const _: () = assert!(std::mem::offset_of!(FileSlot, open.bytes) == 0);

/// The threads end when this is dropped.
pub struct Gauges {
    _running: PipeWriter,
}

impl Gauges {
    pub fn start(maps: &MapSet) -> Result<Self> {
        let cgroups = Arc::<Hierarchy>::default();
        let board = |harm| Board::new(harm, maps, Arc::clone(&cgroups));
        let (memory, mut others) = (
            board(Harm::Memory)?,
            [board(Harm::Disk)?, board(Harm::Discarded)?],
        );
        let mut ring: RingBuf<MapData> = maps.view("NOTICES")?;
        // These piled up while no guard ran. A stream that still lives asks again.
        take_notices(&mut ring);

        // Asking a filesystem for its free space may take for ever, and memory cannot wait.
        let (forward, forwarded) = mpsc::sync_channel::<Notice>(MAX_STREAMS);
        thread::Builder::new()
            .name("outputs".into())
            .spawn(move || {
                for notice in forwarded {
                    others.iter_mut().for_each(|board| board.answer(notice));
                }
            })?;
        let (stopped, running) = io::pipe()?;
        (thread::Builder::new().name("memory".into()))
            .spawn(move || listen(ring, &stopped, memory, &forward))?;
        Ok(Self { _running: running })
    }
}

fn listen(
    mut ring: RingBuf<MapData>,
    stopped: &PipeReader,
    mut memory: Board,
    forward: &mpsc::SyncSender<Notice>,
) {
    static STUCK: Once = Once::new();
    Hierarchy::enter_the_hosts_namespace();
    while let [_, false] = wait::until_readable([Some(ring.as_fd()), Some(stopped.as_fd())], None) {
        for notice in take_notices(&mut ring) {
            if forward.try_send(notice).is_err() {
                STUCK.call_once(|| {
                    tracing::warn!("`maxDiskShare` and `maxDiscarded` may trip late, or not at all: measuring has fallen behind, as it does when a filesystem hangs");
                });
            }
            memory.answer(notice);
        }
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

/// The watches of one harm, and their gauges in the kernel.
struct Board {
    harm: Harm,
    /// By file.
    watches: HashMap<u64, Watch>,
    gauges: Hash<[u64; 2], Gauge>,
    files: Hash<u64, SlotWords>,
    cgroups: Arc<Hierarchy>,
}

impl Board {
    fn new(harm: Harm, maps: &MapSet, cgroups: Arc<Hierarchy>) -> Result<Self> {
        let gauges = maps.view("GAUGES")?;
        let inherited = maps::keys::<[u64; 2], _>(&gauges)
            .into_iter()
            .filter(|key| key[1] == harm as u64);
        Ok(Self {
            harm,
            watches: inherited
                .map(|[file, _]| (file, Watch::new(harm)))
                .collect(),
            gauges,
            files: maps.view("FILES")?,
            cgroups,
        })
    }

    fn answer(&mut self, mut notice: Notice) {
        if notice.limits[self.harm as usize] == u64::MAX || !self.has_room_for(notice.file) {
            return;
        }
        let Ok(Plain([bytes, ..])) = self.files.get(&Plain(notice.file), 0) else {
            return;
        };
        // The reader has not waited.
        notice.bytes = notice.bytes.max(bytes);
        let watch = (self.watches.entry(notice.file)).or_insert_with(|| Watch::new(self.harm));
        if watch.update(&notice, &self.cgroups) {
            let key = [notice.file, self.harm as u64];
            // Without memory for it now, the stream asks again.
            if self
                .gauges
                .insert(Plain(key), Plain(*watch.gauge()), 0)
                .is_err()
            {
                watch.make_due();
            }
        }
    }

    /// Streams that have ended are looked for whenever the number of watches has doubled.
    fn has_room_for(&mut self, file: u64) -> bool {
        static FULL: Once = Once::new();
        if self.watches.contains_key(&file) {
            return true;
        }
        if self.watches.len().is_power_of_two() {
            self.watches.retain(|&file, watch| {
                let lives =
                    watch.age() < LONGEST_SILENCE && self.files.get(&Plain(file), 0).is_ok();
                if !lives {
                    let _ = self.gauges.remove(&Plain([file, self.harm as u64]));
                }
                lives
            });
        }
        let has_room = self.watches.len() < MAX_STREAMS;
        if !has_room {
            FULL.call_once(|| {
                tracing::warn!("more than {MAX_STREAMS} streams at once: the limits by harm do not hold for the rest");
            });
        }
        has_room
    }
}
