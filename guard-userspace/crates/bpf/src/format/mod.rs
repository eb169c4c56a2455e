//! The format of what `--persist` pins, and the migration from the one before.

#[cfg(test)]
mod fingerprint;
pub mod v1;

/// Names the directory of the pins. Any change to a map's layout or to the table needs a new one.
pub const VERSION: &str = "v2";
