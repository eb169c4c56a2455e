//! The switches and counters that both sides share, and how a thread gets its marks.

use bytemuck::{Pod, Zeroable};

use crate::subject::Marks;

/// The cells of the control array. Each is written on its own, so `pause`
/// needs no help from the daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Control {
    /// Which of the two table slots is in force. One bit, so it cannot tear.
    Slot,
    /// Non-zero while every policy only reports.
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
}

impl Control {
    pub const CELLS: usize = 32;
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
}

pub mod outcome {
    /// Not presented; for a process id, no thread lacked the marks.
    pub const UNUSED: u32 = 0;
    pub const MARKED: u32 = 1;
    pub const TOO_MANY_MARKS: u32 = 2;
    pub const TABLE_FULL: u32 = 3;
    pub const MAY_GAIN_PRIVILEGE: u32 = 4;
}
