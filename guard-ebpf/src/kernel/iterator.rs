//! The input and output of a task iterator.

use core::ffi::c_void;

use aya_ebpf::helpers::generated as helper;

use super::{Task, read};

/// The context of a task iterator: a `struct bpf_iter__task`.
pub struct IterContext(*mut c_void);

impl IterContext {
    #[inline(always)]
    pub fn new(ctx: *mut c_void) -> Self {
        Self(ctx)
    }

    #[inline(always)]
    pub fn task(&self) -> Option<Task> {
        Some(Task(read(self.0 as u64 + 8))).filter(|task| task.0 != 0)
    }

    /// Appends to the iterator's output.
    #[inline(always)]
    pub fn write<T>(&self, row: &T) {
        // SAFETY: the context opens with a pointer to its metadata, and that with
        // a pointer to the output; the verifier checks both types.
        unsafe {
            let output = **self.0.cast::<*const *mut c_void>();
            helper::bpf_seq_write(
                output.cast(),
                core::ptr::from_ref(row).cast(),
                size_of::<T>() as u32,
            );
        }
    }
}
