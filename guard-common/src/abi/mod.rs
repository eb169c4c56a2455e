//! What the eBPF maps hold. Pinned state outlives the binary, so a change here is a new format.

pub mod cache;
pub mod control;
pub mod layout;
pub mod quota;
pub mod record;
pub mod slot;
