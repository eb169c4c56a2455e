//! The probe of an engine's self-test: one open that must be denied, and one read that must be
//! capped. Neither function allocates, so both can run in a forked child.

use std::{
    fs::File,
    io::{self, Read},
};

use guard_policy::tables::probe::{CAP, CAPPED, DENIED};

pub const NOT_ENFORCED: &str = "host.not-enforced";

pub fn open_denied_file() -> io::Result<()> {
    File::open(DENIED).map(drop)
}

/// Reads up to the cap, and returns the result of the next read.
pub fn read_past_cap() -> io::Result<()> {
    let mut file = File::open(CAPPED)?;
    // In two halves, so that an engine which counts bytes twice fails the self-test too.
    let mut buffer = [0; CAP / 2];
    for _ in 0..2 {
        file.read_exact(&mut buffer)
            .map_err(|_| io::ErrorKind::UnexpectedEof)?;
    }
    file.read_exact(&mut buffer)
}
