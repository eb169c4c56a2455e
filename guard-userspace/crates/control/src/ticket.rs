//! Tickets: how a thread claims the marks that the guard has granted it.
//!
//! The thread passes a random number from the guard to `prctl`, where an eBPF program sees it. So
//! no pid has to be trusted, or translated between namespaces.

use guard_common::abi::control::{PRCTL_TICKET, PROBE_DONE};
use serde::{Deserialize, Serialize};

/// The kernel may skip an `fentry` program, so a ticket is presented more than once.
const PRESENTATIONS: usize = 3;

/// A secret that marks the first thread to present it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TicketNumber(pub u64);

impl TicketNumber {
    pub const PROBE_DONE: Self = Self(PROBE_DONE);

    /// Presents the ticket for the calling thread. Only the issuer can see whether that worked.
    pub fn present(self) {
        for _ in 0..PRESENTATIONS {
            // SAFETY: the kernel knows no such option, so it touches no memory.
            unsafe { libc::prctl(PRCTL_TICKET, self.0, 0, 0, 0) };
        }
    }
}
