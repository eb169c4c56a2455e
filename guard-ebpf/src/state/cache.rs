//! A small cache of yes-or-no answers. It belongs to one set of programs, and is never pinned.

use core::cell::UnsafeCell;

use guard_common::{abi::cache::CacheKey, matcher::keys::cell_of};

const CELLS: usize = 512;

pub struct AnswerCache([UnsafeCell<u64>; CELLS]);

// SAFETY: each access is to one aligned word, which BPF lets CPUs share.
unsafe impl Sync for AnswerCache {}

impl AnswerCache {
    pub const fn new() -> Self {
        Self([const { UnsafeCell::new(0) }; CELLS])
    }

    /// The cached answer, or else the result of `compute`, which is then cached.
    #[inline(always)]
    pub fn get_or_compute(&self, key: CacheKey, compute: impl FnOnce() -> bool) -> bool {
        let cell = self.0[cell_of(key.about, CELLS) as usize].get();
        // SAFETY: the pointer comes from a reference.
        let word = unsafe { cell.read_volatile() };
        if key.matches(false, word) {
            return false;
        }
        key.matches(true, word) || {
            let answer = compute();
            // SAFETY: as above, and a cell may be written through a shared reference.
            unsafe { cell.write_volatile(key.encode(answer)) };
            answer
        }
    }
}
