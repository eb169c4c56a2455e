//! Picks events out of a log, a line at a time.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use guard_error::Failure;
use guard_linux::file::require_ordinary;

use super::summary::{LogLine, Summary};
use crate::model::{EventAction, LimitKind};

/// No event is nearly this long. A longer line is skipped, and never held in memory.
const MAX_LINE_BYTES: usize = 64 << 10;

/// Adds the events of a file to `summary`. `-` is stdin.
pub fn read(path: &Path, summary: &mut Summary) -> Result<(), Failure> {
    let outcome = if path == Path::new("-") {
        read_lines(io::stdin(), summary)
    } else {
        require_ordinary(path).and_then(|()| read_lines(File::open(path)?, summary))
    };
    outcome.map_err(|error| {
        let cure = if error.kind() == io::ErrorKind::PermissionDenied {
            "use `sudo`; the service's log is also open to the group `adm`"
        } else {
            "name files of JSON lines, or `-` for stdin; pipe compressed ones through `zcat -f`"
        };
        Failure::new(
            "report.unreadable",
            format_args!("cannot read {}: {error}", path.display()),
            cure,
        )
    })
}

pub fn read_lines(input: impl Read, summary: &mut Summary) -> io::Result<()> {
    let mut input = BufReader::with_capacity(MAX_LINE_BYTES, input);
    // The magic numbers of gzip, zstd and xz, and the byte-order marks of UTF-16.
    match input.fill_buf()? {
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', ..] => {
            return Err(io::Error::other("it is compressed"));
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            return Err(io::Error::other("it is UTF-16, not UTF-8"));
        }
        _ => {}
    }
    let mut text = Vec::new();
    loop {
        text.clear();
        let mut bounded = input.by_ref().take(MAX_LINE_BYTES as u64);
        let length = bounded.read_until(b'\n', &mut text)?;
        if length == 0 {
            return Ok(());
        }
        if length == MAX_LINE_BYTES && !text.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            summary.skipped_lines += 1;
        } else if let Some(line) = parse(&text) {
            summary.add(&line);
        } else if !text.trim_ascii().is_empty() {
            summary.skipped_lines += 1;
        }
    }
}

/// An event may follow a prefix, such as those that `kubectl logs` and Compose add. A prefix must
/// have no quotes, so that an event forged inside a quoted name does not count.
fn parse(text: &[u8]) -> Option<LogLine<'_>> {
    let start = text.iter().position(|&byte| matches!(byte, b'{' | b'"'))?;
    let line: LogLine = serde_json::from_slice(&text[start..]).ok()?;
    let is_event = match line.action? {
        EventAction::Lost => line.count.is_some(),
        EventAction::Unseen => line.calls.is_some(),
        EventAction::Pause | EventAction::Resume => true,
        _ if line.reason.is_some() => true,
        _ => !line.rule.is_empty() || line.limit_kind == Some(LimitKind::TableFull),
    };
    is_event.then_some(line)
}
