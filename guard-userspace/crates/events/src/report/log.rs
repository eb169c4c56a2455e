//! Picks events out of a log, a line at a time.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use guard_error::Failure;
use guard_linux::file::require_ordinary;
use serde::Deserialize;

use super::Summary;
use crate::model::{Action, Gap, LimitKind};

/// No event is nearly this long; a longer line is skipped without being held.
const MAX_LINE_BYTES: usize = 64 << 10;

/// The part of an event that a report uses, borrowed from its line.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Line<'a> {
    #[serde(borrow)]
    pub time: Cow<'a, str>,
    pub action: Option<Action>,
    pub enforced: Option<bool>,
    #[serde(borrow)]
    pub workload: Cow<'a, str>,
    #[serde(borrow)]
    pub policy: Cow<'a, str>,
    #[serde(borrow)]
    pub rule: Cow<'a, str>,
    #[serde(borrow)]
    pub path: Cow<'a, str>,
    pub own: bool,
    #[serde(borrow)]
    pub comm: Cow<'a, str>,
    pub bytes: Option<u64>,
    pub limit: Option<u64>,
    pub limit_kind: Option<LimitKind>,
    pub share: Option<f64>,
    pub room: Option<u64>,
    pub count: Option<u64>,
    pub calls: Option<u64>,
    pub reason: Option<Gap>,
}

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

fn read_lines(input: impl Read, summary: &mut Summary) -> io::Result<()> {
    let mut input = BufReader::with_capacity(MAX_LINE_BYTES, input);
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
        let length = input
            .by_ref()
            .take(MAX_LINE_BYTES as u64)
            .read_until(b'\n', &mut text)?;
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

/// An event may follow a prefix, such as `kubectl logs` and Compose add. A prefix
/// has no quotes, which keeps an event forged inside a quoted name from counting.
fn parse(text: &[u8]) -> Option<Line<'_>> {
    let start = text.iter().position(|&byte| matches!(byte, b'{' | b'"'))?;
    let line: Line = serde_json::from_slice(&text[start..]).ok()?;
    let is_event = match line.action? {
        Action::Lost => line.count.is_some(),
        Action::Unseen => line.calls.is_some(),
        Action::Pause | Action::Resume => true,
        _ if line.reason.is_some() => true,
        _ => !line.rule.is_empty() || line.limit_kind == Some(LimitKind::TableFull),
    };
    is_event.then_some(line)
}
