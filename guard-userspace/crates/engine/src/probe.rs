//! The two refusals that every engine must show before a command starts.
//! Neither function allocates.

use std::{
    fs::File,
    io::{self, Read},
};

use guard_policy::tables::probe::{CAP, CAPPED, DENIED};

pub const NOT_ENFORCED: &str = "host.not-enforced";

pub fn open_denied_file() -> io::Result<()> {
    File::open(DENIED).map(drop)
}

/// Fails with the error of the read after the last that is allowed.
pub fn read_past_cap() -> io::Result<()> {
    let mut file = File::open(CAPPED)?;
    // In halves, so that bytes which are counted twice fail the proof too.
    let mut buffer = [0; CAP / 2];
    for _ in 0..2 {
        file.read_exact(&mut buffer)
            .map_err(|_| io::ErrorKind::UnexpectedEof)?;
    }
    file.read_exact(&mut buffer)
}
