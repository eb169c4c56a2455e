//! How a thread shows the kernel which marks it has been granted.

use guard_common::abi::control::{PRCTL_TICKET, PROBE_DONE};
use serde::{Deserialize, Serialize};

/// `fentry` programs can be skipped, so a ticket is shown more than once.
const PRESENTATIONS: usize = 3;

/// A secret that marks the first thread to present it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TicketNumber(pub u64);

impl TicketNumber {
    pub const PROBE_DONE: Self = Self(PROBE_DONE);

    /// Presents the ticket for the calling thread. The issuer learns the outcome.
    pub fn present(self) {
        for _ in 0..PRESENTATIONS {
            // SAFETY: the kernel knows no such option, so it touches no memory.
            unsafe { libc::prctl(PRCTL_TICKET, self.0, 0, 0, 0) };
        }
    }
}
