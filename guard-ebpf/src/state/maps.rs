//! The maps, and safe access to their values. The loader may resize them.
//!
//! Their names are those of their pins, and so are part of the stored format and cannot change.

use core::{cell::Cell, ptr};

use aya_ebpf::{
    bindings::{BPF_F_INNER_MAP, BPF_F_NO_PREALLOC, BPF_NOEXIST, BPF_RB_AVAIL_DATA},
    btf_maps::{Array, ArrayOfMaps, HashMap, LruHashMap, RingBuf},
    helpers::generated as helper,
    macros::btf_map,
};
use guard_common::{
    abi::{
        cache::{Epoch, FILE_COUNT_CELLS},
        control::{Control, PauseState},
        quota,
        record::{FoldKey, RING_BYTES, Record},
        slot::{FileSlot, ThreadSlot, TicketSlot},
    },
    limits::{
        stream::{Harm, MAX_STREAMS, MeasureRequest, Measurement},
        walk::Walk,
    },
    matcher::{
        keys::cell_of,
        selection::{CgroupInfo, Selection, SelectionKey},
    },
};

type LazyHashMap<K, V, const N: usize> = HashMap<K, V, N, { BPF_F_NO_PREALLOC as usize }>;
pub type TableWords = Array<u64, 1, { BPF_F_INNER_MAP as usize }>;

#[btf_map]
static CONTROL: Array<Cell<u64>, { Control::CELLS }> = Array::new();

/// The compiled policies: the table in force, and the one before or after it. Two more entries hold
/// the names behind their ids, for the next guard.
#[btf_map]
pub static TABLES: ArrayOfMaps<TableWords, 4> = ArrayOfMaps::new();

#[btf_map]
pub static SELECTIONS: LazyHashMap<SelectionKey, Selection, 32768> = HashMap::new();

/// By the address of the thread, which unlike a pid is known before it runs.
#[btf_map]
pub static THREADS: LazyHashMap<u64, ThreadSlot, 65536> = HashMap::new();

/// By the address of the open file. Only files under some rule are here.
#[btf_map]
pub static FILES: LazyHashMap<u64, FileSlot, 65536> = HashMap::new();

/// An upper bound of the entries in `FILES` for each hash of an address. At 0, a close skips the
/// look-up there.
#[btf_map]
static TALLIES: Array<Cell<u64>, FILE_COUNT_CELLS> = Array::new();

/// The quota counters: who holds how many slots of `THREADS` and `FILES`.
#[btf_map]
pub static SHARES: Array<Cell<u64>, { quota::CELLS }> = Array::new();

#[btf_map]
pub static TICKETS: LazyHashMap<u64, TicketSlot, 4096> = HashMap::new();

/// By cgroup id and table generation.
#[btf_map]
pub static CGROUPS: LruHashMap<[u64; 2], CgroupInfo, 4096> = LruHashMap::new();

/// When each unknown pod or container was first seen.
#[btf_map]
pub static HOLDS: LruHashMap<u64, u64, 2048> = LruHashMap::new();

/// Counts the repeats of each finding that already has a record.
#[btf_map]
pub static FOLDS: LazyHashMap<FoldKey, Cell<u64>, 4096> = HashMap::new();

#[btf_map]
pub static RECORDS: RingBuf<Record, RING_BYTES> = RingBuf::new();

/// Requests for measurements. They have their own ring, so that no flood of records delays them.
#[btf_map]
pub static NOTICES: RingBuf<MeasureRequest, { 128 << 10 }> = RingBuf::new();

/// Measurements, by the open file's address or the run, and the harm. Only user space writes them.
#[btf_map]
pub static GAUGES: LazyHashMap<[u64; 2], Measurement, { Harm::ALL.len() * MAX_STREAMS }> =
    HashMap::new();

#[btf_map]
pub static WALKS: LruHashMap<u64, Walk, 2048> = LruHashMap::new();

/// A map's value, for the rest of this program's run. It can be changed only through its cells.
///
/// # Safety
/// `pointer` must be the result of a look-up in this run. The kernel keeps such memory until
/// running programs end. Other CPUs may write it meanwhile, which BPF defines for aligned words, so
/// `V` must be valid with any bytes.
#[inline(always)]
unsafe fn borrow<'hook, V>(pointer: Option<*mut V>) -> Option<&'hook V> {
    // SAFETY: the caller guarantees it.
    pointer.map(|pointer| unsafe { &*pointer })
}

/// Defines a look-up in one of the maps above.
macro_rules! lookup {
    ($name:ident: $map:ident[$key:ty] -> $value:ty) => {
        #[inline(always)]
        pub fn $name(key: $key) -> Option<&'static $value> {
            // SAFETY: the value is plain integers, and a program has nowhere to keep a reference
            // after it returns.
            unsafe { borrow($map.get_ptr_mut(key)) }
        }
    };
}

lookup!(selection: SELECTIONS[SelectionKey] -> Selection);
lookup!(thread: THREADS[u64] -> ThreadSlot);
lookup!(file: FILES[u64] -> FileSlot);
lookup!(ticket: TICKETS[u64] -> TicketSlot);
lookup!(cgroup: CGROUPS[[u64; 2]] -> CgroupInfo);
lookup!(hold: HOLDS[u64] -> u64);
lookup!(measurement: GAUGES[[u64; 2]] -> Measurement);
lookup!(walk: WALKS[u64] -> Walk);
lookup!(fold: FOLDS[&FoldKey] -> Cell<u64>);

#[inline(always)]
pub fn unread_bytes<T, const N: usize>(ring: &RingBuf<T, N>) -> u64 {
    let ring = ptr::from_ref(ring).cast_mut().cast();
    // SAFETY: the map is a ring buffer, and the helper only reads its positions.
    unsafe { helper::bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA.into()) }
}

/// Inserts a zeroed value, which would be too large to build on the stack. False if the key is
/// taken, or there is no room.
#[inline(always)]
pub fn insert_zeroed<V, const N: usize>(map: &LazyHashMap<u64, V, N>, key: u64) -> bool {
    const LARGEST_VALUE_WORDS: usize = 41;
    static ZEROS: [u64; LARGEST_VALUE_WORDS] = [0; _];
    const { assert!(size_of::<V>() <= 8 * LARGEST_VALUE_WORDS) };
    // SAFETY: the helper reads a key and a value, for which there are enough zeros.
    unsafe {
        helper::bpf_map_update_elem(
            ptr::from_ref(map).cast_mut().cast(),
            (&raw const key).cast(),
            ZEROS.as_ptr().cast(),
            BPF_NOEXIST.into(),
        ) == 0
    }
}

/// Adds atomically. In assembly, because this is the only atomic instruction that 5.10 has.
#[inline(always)]
pub fn add(counter: &Cell<u64>, amount: u64) {
    // SAFETY: a cell may be written through a shared reference, and is aligned.
    unsafe {
        core::arch::asm!(
            "lock *(u64 *)({counter} + 0) += {amount}",
            counter = in(reg) counter.as_ptr(),
            amount = in(reg) amount,
        );
    }
}

#[inline(always)]
pub fn file_count(file: u64) -> Option<&'static Cell<u64>> {
    TALLIES.get(cell_of(file, FILE_COUNT_CELLS))
}

#[inline(always)]
pub fn control(cell: Control) -> u64 {
    CONTROL.get(cell as u32).map_or(0, Cell::get)
}

#[inline(always)]
pub fn epoch() -> Epoch {
    Epoch(control(Control::Epoch))
}

#[inline(always)]
pub fn is_paused() -> bool {
    // SAFETY: the helper has no preconditions.
    PauseState(control(Control::Paused)).lasts(|| unsafe { helper::bpf_ktime_get_boot_ns() })
}

#[inline(always)]
pub fn set_control(cell: Control, to: u64) {
    if let Some(cell) = CONTROL.get(cell as u32) {
        cell.set(to);
    }
}

#[inline(always)]
pub fn add_to_control(cell: Control, amount: u64) {
    if let Some(cell) = CONTROL.get(cell as u32) {
        add(cell, amount);
    }
}

#[inline(always)]
pub fn count(cell: Control) {
    add_to_control(cell, 1);
}
