//! The `CONTROL` map, which holds switches and counters, and the tickets that grant marks.

use bytemuck::{Pod, Zeroable};

use crate::matcher::marks::Marks;

/// The cells of the `CONTROL` array. Each is written on its own, so `pause` needs no daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Control {
    /// Which of the two table slots is in force. One bit, so it cannot tear.
    Slot,
    /// A [`PauseState`].
    Paused,
    /// The instance of the programs that counts bytes. During a restart two are attached.
    CountingInstance,
    /// The instance that last refused the self-test's probe, or whose counter is being tested.
    TestedInstance,
    /// A random number that tells this map from a later one that gets the same id.
    Identity,
    Refused,
    Audited,
    /// Findings that no event or fold accounts for.
    Lost,
    /// How much of `Lost` has been reported in events.
    LostReported,
    /// How often a map had no room for a thread, a mark, an open file or a cgroup.
    TableFull,
    /// How many new pods and containers have been held.
    Holds,
    /// The thread that runs the self-test, and the bytes that have been counted for it.
    ProbeThread,
    ProbeBytes,
    /// A hash of the state directory's path, so that `pause` finds this map if that is deleted.
    StateDirHash,
    /// How often the pause has begun or been lifted, so that the guard can log every change.
    PauseChanges,
    /// An [`Epoch`](super::cache::Epoch).
    Epoch,
    /// Findings that the guard has taken from the kernel and not yet written, less those that it
    /// has written early from open folds. If it is killed, the next guard reports them as lost.
    Unwritten,
}

impl Control {
    pub const CELLS: usize = 32;
}

/// During a pause every policy only reports. A value other than the two constants is the time at
/// which the pause ends, in nanoseconds since boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PauseState(pub u64);

impl PauseState {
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

/// Set in the number of every ticket that a thread may present. Numbers without it are process ids,
/// which only the guard's `rg_adopt` iterator looks up.
pub const BEARER: u64 = 1 << 63;

/// The ticket number with which the self-test's thread gives up its marks. If the LSM hooks turn
/// out not to run, nothing else would free the marks, and the next thread at that address would get
/// them.
pub const PROBE_DONE: u64 = 0;

/// A grant of marks to the thread that presents the ticket's number, its bearer.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Ticket {
    pub marks: Marks,
    /// Non-zero when the bearer must have set `no_new_privs`, so that the
    /// marks can never make a setuid program's reads fail.
    pub needs_no_new_privs: u32,
    /// One of [`outcome`].
    pub outcome: u32,
    /// A ticket with no marks is a query. The answer is the bearer's run, or 0 if it is unguarded.
    pub bearer_run: u64,
}

/// What came of a ticket. Where several apply, the highest is kept.
pub mod outcome {
    /// The ticket was not presented, or every thread of the process already had the marks.
    pub const UNUSED: u32 = 0;
    pub const MARKED: u32 = 1;
    pub const TOO_MANY_MARKS: u32 = 2;
    pub const TABLE_FULL: u32 = 3;
    pub const MAY_GAIN_PRIVILEGE: u32 = 4;
}
