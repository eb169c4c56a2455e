//! Recent answers. They belong to one set of programs, and are never pinned.

use core::cell::UnsafeCell;

use guard_common::abi::memo::{Question, cell_of};

const CELLS: usize = 512;

pub struct Memo([UnsafeCell<u64>; CELLS]);

// SAFETY: each access is to one aligned word, which BPF lets CPUs share.
unsafe impl Sync for Memo {}

impl Memo {
    pub const fn new() -> Self {
        Self([const { UnsafeCell::new(0) }; CELLS])
    }

    /// The answer that is kept, or else that of `work_out`, which is then kept.
    #[inline(always)]
    pub fn ask(&self, question: Question, work_out: impl FnOnce() -> bool) -> bool {
        let cell = self.0[cell_of(question.about, CELLS) as usize].get();
        // SAFETY: the pointer comes from a reference.
        let word = unsafe { cell.read_volatile() };
        if question.is_answered(false, word) {
            return false;
        }
        question.is_answered(true, word) || {
            let answer = work_out();
            // SAFETY: as above, and a cell may be written through a shared one.
            unsafe { cell.write_volatile(question.keep(answer)) };
            answer
        }
    }
}
