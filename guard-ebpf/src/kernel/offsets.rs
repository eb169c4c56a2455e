//! The offsets of the running kernel's fields, which the loader fills in.

use guard_common::abi::layout::KernelLayout;

/// Overwritten by the loader. The filler keeps the compiler from merging it with other zeros.
#[unsafe(no_mangle)]
// SAFETY: `KernelLayout` is plain integers.
pub static LAYOUT: KernelLayout =
    unsafe { core::mem::transmute([0x5a_u8; size_of::<KernelLayout>()]) };

/// A field of [`LAYOUT`], as the loader set it.
macro_rules! layout {
    ($($field:tt)+) => {
        $crate::kernel::offsets::loaded(&$crate::kernel::offsets::LAYOUT.$($field)+)
    };
}
pub(crate) use layout;

#[inline(always)]
pub fn loaded(field: &u32) -> u64 {
    // SAFETY: a reference is valid to read. Volatile hides the filler from the compiler.
    u64::from(unsafe { core::ptr::read_volatile(field) })
}
