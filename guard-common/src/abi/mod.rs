//! What the maps hold, and the records that the kernel side sends.

pub mod control;
pub mod layout;
pub mod memo;
pub mod record;
pub mod share;
pub mod slot;
