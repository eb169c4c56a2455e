//! Kernel objects, as addresses with accessors.
//!
//! Reading a bad address yields zero, so no accessor can fault or fail.

mod direct;
mod file;
mod path;
pub mod strings;
mod task;

use core::{ffi::c_void, mem::MaybeUninit};

use aya_ebpf::{EbpfContext, helpers::generated as helper};
use guard_common::abi::layout::Layout;

pub use self::{
    direct::{Call, HookedFile, address, position_of_request},
    file::File,
    path::{MountedPath, Step, Tree},
    task::Task,
};

/// Overwritten by the loader. The filler keeps the compiler from merging it
/// with a zeroed constant.
#[unsafe(no_mangle)]
// SAFETY: `Layout` is plain integers.
pub static LAYOUT: Layout = unsafe { core::mem::transmute([0x5a_u8; size_of::<Layout>()]) };

/// A field of [`LAYOUT`], as the loader set it.
macro_rules! layout {
    ($($field:tt)+) => {
        $crate::kernel::loaded(&$crate::kernel::LAYOUT.$($field)+)
    };
}
pub(crate) use layout;

#[inline(always)]
pub fn loaded(field: &u32) -> u64 {
    // SAFETY: a reference is valid to read. Volatile hides the filler from the compiler.
    u64::from(unsafe { core::ptr::read_volatile(field) })
}

/// An integer, for which any bytes are valid.
pub trait Integer: Copy {}
impl Integer for u8 {}
impl Integer for u16 {}
impl Integer for u32 {}
impl Integer for u64 {}

#[inline(always)]
pub fn read<T: Integer>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper checks the address, and fills the whole value either way.
    unsafe {
        helper::bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as _,
        );
        value.assume_init()
    }
}

/// The same value, but unknown to the verifier, which would otherwise follow
/// every constant that a loop could make of it.
#[inline(always)]
pub fn opaque<T: Copy>(value: T) -> T {
    let mut copy = MaybeUninit::<T>::uninit();
    // SAFETY: the helper copies a whole, valid `T` from this stack.
    unsafe {
        helper::bpf_probe_read_kernel(
            copy.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            (&raw const value).cast(),
        );
        copy.assume_init()
    }
}

/// An argument that points to no structure, which the verifier of 5.10 lets no program load.
#[inline(always)]
pub fn argument(ctx: &impl EbpfContext, index: u64) -> u64 {
    read(ctx.as_ptr() as u64 + 8 * index)
}

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { helper::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn random() -> u64 {
    // SAFETY: the helper has no preconditions.
    let half = || u64::from(unsafe { helper::bpf_get_prandom_u32() });
    half() << 32 | half()
}

/// One step of an iterator over tasks: a `struct bpf_iter__task`.
pub struct Visit(*mut c_void);

impl Visit {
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
