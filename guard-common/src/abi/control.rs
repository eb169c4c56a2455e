//! The switches and counters that both sides share, and how a thread gets its marks.

use bytemuck::{Pod, Zeroable};

use crate::matcher::subject::Marks;

/// The cells of the control array. Each is written on its own, so `pause`
/// needs no help from the daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Control {
    /// Which of the two table slots is in force. One bit, so it cannot tear.
    Slot,
    /// A [`Pause`].
    Paused,
    /// The instance that counts bytes. During an upgrade two are attached.
    Owner,
    /// The instance that last refused the probe, or whose counter it is proving.
    Prover,
    /// A random number that tells this map from any other with its id.
    Identity,
    Refused,
    Audited,
    /// Findings that no event or fold accounts for.
    Lost,
    /// How much of `Lost` has been written to the log.
    LostReported,
    TableFull,
    Holds,
    /// The thread that is proving a counter, and the bytes that have been counted for it.
    ProbeThread,
    ProbeBytes,
    /// Stands for the state folder, so that `pause` finds this map without it.
    Home,
    /// How often `pause` and `resume` have changed [`Paused`](Self::Paused), so that the guard misses none.
    Switches,
    /// An [`Epoch`](super::memo::Epoch).
    Epoch,
    /// How many findings the guard has taken out of the kernel and not yet written, less those that
    /// it has written from folds which are still open. A guard that is killed leaves them to the next.
    InHand,
}

impl Control {
    pub const CELLS: usize = 32;
}

/// While it lasts, every policy only reports. Any other value than the two
/// constants is the time at which it ends, in nanoseconds since boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause(pub u64);

impl Pause {
    pub const NONE: Self = Self(0);
    pub const UNTIL_RESUMED: Self = Self(1);

    #[inline(always)]
    pub fn lasts(self, now_ns: impl FnOnce() -> u64) -> bool {
        self != Self::NONE && (self == Self::UNTIL_RESUMED || now_ns() < self.0)
    }
}

/// The `prctl` option with which a thread presents a ticket. The kernel knows
/// no such option, so the call itself fails and changes nothing.
pub const PRCTL_TICKET: i32 = i32::from_be_bytes(*b"RdGd");

/// Set in the number of every ticket that a thread may present. Numbers
/// without it are process ids, and only the guard redeems those.
pub const BEARER: u64 = 1 << 63;

/// Presented by the start-up probe when it is done, to give up its marks. Where
/// the hooks turn out not to run, nothing else would free them, and they would
/// fall to the next thread at that address.
pub const PROBE_DONE: u64 = 0;

/// A grant of marks.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Ticket {
    pub marks: Marks,
    /// Non-zero when the bearer must have set `no_new_privs`, so that the
    /// marks can never make a setuid program's reads fail.
    pub needs_no_new_privs: u32,
    /// One of [`outcome`].
    pub outcome: u32,
    /// A ticket with no marks only asks: this becomes its bearer's run, or 0 if no policy selects it.
    pub bearers_run: u64,
}

pub mod outcome {
    /// Not presented; for a process id, no thread lacked the marks.
    pub const UNUSED: u32 = 0;
    pub const MARKED: u32 = 1;
    pub const TOO_MANY_MARKS: u32 = 2;
    pub const TABLE_FULL: u32 = 3;
    pub const MAY_GAIN_PRIVILEGE: u32 = 4;
}
