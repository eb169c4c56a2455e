//! Steps through a program's arguments and variables, which lie end to end in its memory.

use aya_ebpf::helpers::generated as helper;

const CHUNK_BYTES: u64 = 256;
/// Enough for the longest string that `execve` takes, which is 128 KiB.
const MAX_CHUNKS: u32 = 520;
/// Three nested loops of this length pass over all the arguments that fit a usual stack limit.
const STRIDE: u64 = 64;

/// The address after `count` strings, or 0.
#[inline(always)]
pub fn skip(at: u64, count: u64) -> u64 {
    if count > STRIDE.pow(3) {
        return 0;
    }
    in_strides(at, count, STRIDE * STRIDE, |at, count| {
        rg_skip_many(at, count)
    })
}

/// Calls `step` for up to [`STRIDE`] groups of `width` strings, with the number of strings left.
#[inline(always)]
fn in_strides(mut at: u64, count: u64, width: u64, step: impl Fn(u64, u64) -> u64) -> u64 {
    for group in 0..STRIDE {
        if group * width >= count {
            break;
        }
        at = step(at, count - group * width);
    }
    at
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_skip_many(at: u64, count: u64) -> u64 {
    in_strides(at, count, STRIDE, |at, count| rg_skip_few(at, count))
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_skip_few(at: u64, count: u64) -> u64 {
    in_strides(at, count, 1, |at, _| rg_next_string(at))
}

/// The address of the string after the one at `at`, or 0.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rg_next_string(mut at: u64) -> u64 {
    let mut chunk = core::mem::MaybeUninit::<[u8; CHUNK_BYTES as usize]>::uninit();
    for _ in 0..MAX_CHUNKS {
        // SAFETY: the helper checks the address, and writes at most the chunk.
        let len = unsafe {
            helper::bpf_probe_read_user_str(chunk.as_mut_ptr().cast(), CHUNK_BYTES as u32, at as _)
        };
        if len <= 0 {
            break;
        }
        if (len as u64) < CHUNK_BYTES {
            return at + len as u64;
        }
        at += CHUNK_BYTES - 1;
    }
    0
}
