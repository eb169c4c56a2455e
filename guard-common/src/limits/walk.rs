//! A walk: what one run reads in sequence from all the files of one name, such as every process's
//! `pagemap`. `maxWalked` limits it.

use core::cell::Cell;

use bytemuck::Zeroable;

use super::stream::IDLE_NS;

#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Walk {
    pub bytes: Cell<u64>,
    pub stepped_ns: Cell<u64>,
}

impl Walk {
    /// Never 0. `name` is the first eight bytes of a name of `len`, little-endian.
    #[inline(always)]
    pub const fn key(run: u64, name: u64, len: u32) -> u64 {
        let name = if len < 8 {
            name & !(u64::MAX << (8 * len))
        } else {
            name
        };
        // Fibonacci hashing: the factor is 2^64 divided by the golden ratio.
        (name.wrapping_add(len as u64)).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ run | 1
    }

    /// Notes a coming sequential read, and returns the bytes walked so far. The walk ends after
    /// [`IDLE_NS`] with no read. A read that is refused keeps it going.
    #[inline(always)]
    pub fn step(&self, now_ns: u64) -> u64 {
        if now_ns.saturating_sub(self.stepped_ns.replace(now_ns)) > IDLE_NS {
            self.bytes.set(0);
        }
        self.bytes.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_ends_only_when_it_is_idle() {
        let walk = Walk::default();
        walk.bytes.set(7);
        assert_eq!([1, 2, 4].map(|n| walk.step(n * IDLE_NS)), [7, 7, 0]);
    }

    #[test]
    fn a_key_ignores_what_lies_past_the_name() {
        let key = |name: &[u8; 8], len| Walk::key(6, u64::from_le_bytes(*name), len);
        assert_eq!(key(b"maps\0abc", 4), key(b"maps\0\0\0\0", 4));
        assert_ne!(key(b"kpagecou", 10), key(b"kpagecou", 11));
    }
}
