//! Turns names that a workload chose (paths, process names) into text that is safe to print.
//!
//! Start at [`decode`] and [`printable`]. This crate knows nothing of the rest of readguard.

use std::{borrow::Cow, fmt::Write, io};

use serde::Serialize;
use serde_json::{Serializer, ser::Formatter};

/// Decodes a name from the kernel, writing each byte that is not UTF-8 as `\xNN`.
pub fn decode(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// Decodes a NUL-terminated name. `None` if it is empty.
pub fn decode_c_str(bytes: &[u8]) -> Option<String> {
    let name = bytes.split(|&byte| byte == 0).next();
    name.filter(|name| !name.is_empty()).map(decode)
}

/// Whether a terminal or a log viewer would act on a character, not show it.
pub fn needs_escaping(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes whatever could move a cursor, forge a line or reorder text.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(needs_escaping) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if needs_escaping(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

/// One line of JSON that is also safe to show on a terminal.
pub fn json(value: &impl Serialize) -> String {
    let mut json = Vec::new();
    // Writing to memory cannot fail.
    let _ = write_json(&mut json, value);
    String::from_utf8(json).unwrap_or_default()
}

/// Like [`json`], for a value that is too large to buffer.
pub fn write_json(out: impl io::Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut Serializer::with_formatter(out, EscapingFormatter))?)
}

struct EscapingFormatter;

impl Formatter for EscapingFormatter {
    fn write_string_fragment<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        mut text: &str,
    ) -> io::Result<()> {
        while let Some((at, character)) = text.char_indices().find(|it| needs_escaping(it.1)) {
            write!(out, "{}\\u{:04x}", &text[..at], u32::from(character))?;
            text = &text[at + character.len_utf8()..];
        }
        out.write_all(text.as_bytes())
    }
}

/// A byte count for people, such as `1.5 MiB`.
pub fn size(bytes: u64) -> String {
    let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
    match units.into_iter().find(|&(_, shift)| bytes >> shift != 0) {
        Some((unit, shift)) if bytes.trailing_zeros() >= shift => {
            format!("{} {unit}", bytes >> shift)
        }
        Some((unit, shift)) => format!("{:.1} {unit}", bytes as f64 / (1u64 << shift) as f64),
        None => format!("{bytes} B"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_names_stay_text() {
        let name = decode(b"a\n\x1b[2J\xff\xc2\x9b\xe2\x80\xaeb\xc3\xa9");
        assert_eq!(printable(&name), r"a\n\u{1b}[2J\xff\u{9b}\u{202e}bé");
    }

    #[test]
    fn json_escapes_the_same() {
        assert_eq!(
            json(&"a\n\u{7f}\u{9b}\u{202e}é"),
            r#""a\n\u007f\u009b\u202eé""#
        );
    }

    #[test]
    fn sizes_use_the_largest_unit() {
        let sizes = [0, 1023, 1 << 20, 3 << 19, 16 << 30].map(size);
        assert_eq!(sizes, ["0 B", "1023 B", "1 MiB", "1.5 MiB", "16 GiB"]);
    }
}
