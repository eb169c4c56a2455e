//! The format of what `--persist` pins.

#[cfg(test)]
mod fingerprint;
pub mod v1;

/// Names the folder of the pins. It moves with any change to a map's layout or to the table.
pub const VERSION: &str = "v2";
