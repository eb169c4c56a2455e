//! Safe wrappers of the BPF helpers that read memory, the clock and random numbers.

use core::mem::MaybeUninit;

use aya_ebpf::{EbpfContext, helpers::generated as helper};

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

/// The same value, but unknown to the verifier, which would otherwise follow every constant that a
/// loop could derive from it.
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

/// Reads an argument that points to a plain integer. 5.10 lets no program load one directly.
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
