//! Parses and formats sizes, such as `1MiB`.

const UNITS: [(&str, u64); 13] = [
    ("TiB", 1 << 40),
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
    ("TB", 1_000_000_000_000),
    ("GB", 1_000_000_000),
    ("MB", 1_000_000),
    ("kB", 1_000),
    ("Ti", 1 << 40),
    ("Gi", 1 << 30),
    ("Mi", 1 << 20),
    ("Ki", 1 << 10),
    ("B", 1),
];
const MAX: u64 = i64::MAX as u64;

#[derive(Debug, PartialEq, Eq)]
pub enum SizeError {
    NotASize,
    UnknownUnit,
    /// `1M`: a power of two to Docker, of ten to Kubernetes. Holds the number and the letter.
    Ambiguous(String, char),
    /// `010`: eight to `kubectl`, ten to a person.
    LeadingZero,
    PartOfAByte,
    TooSmall,
    TooLarge,
}

/// A number of bytes. With a unit it may have a fraction, and is rounded down.
pub fn parse(text: &str) -> Result<u64, SizeError> {
    let text = text.trim();
    let (is_negative, text) = text
        .strip_prefix('-')
        .map_or((false, text), |rest| (true, rest));
    let (number, unit) = text.split_at(
        text.find(|letter: char| !letter.is_ascii_digit() && letter != '.')
            .unwrap_or(text.len()),
    );
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let unit = unit.trim_start();
    if whole.is_empty()
        || number.ends_with('.')
        || fraction.contains('.')
        || !unit.chars().all(char::is_alphabetic)
    {
        return Err(SizeError::NotASize);
    }
    let scale = scale(number, unit)?;
    if scale == 1 && fraction.bytes().any(|digit| digit != b'0') {
        return Err(SizeError::PartOfAByte);
    }
    // Long multiplication from the last digit: exact, however many there are.
    let part = fraction.bytes().rev().fold(0, |carry, digit| {
        (u64::from(digit - b'0') * scale + carry) / 10
    });
    let bytes = whole
        .parse::<u64>()
        .ok()
        .and_then(|whole| whole.checked_mul(scale)?.checked_add(part));
    match bytes {
        _ if is_negative => Err(SizeError::TooSmall),
        Some(0) => Err(SizeError::TooSmall),
        Some(_) if unit.is_empty() && whole.starts_with('0') => Err(SizeError::LeadingZero),
        Some(bytes @ ..=MAX) => Ok(bytes),
        _ => Err(SizeError::TooLarge),
    }
}

fn scale(number: &str, unit: &str) -> Result<u64, SizeError> {
    if let Some(&(_, scale)) = UNITS
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(unit))
    {
        return Ok(scale);
    }
    match unit.to_ascii_uppercase().as_bytes() {
        [] => Ok(1),
        &[letter @ (b'K' | b'M' | b'G' | b'T')] => {
            Err(SizeError::Ambiguous(number.to_owned(), letter.into()))
        }
        _ => Err(SizeError::UnknownUnit),
    }
}

/// Formats a size so that [`parse`] gives it back exactly.
pub(crate) fn format(bytes: u64) -> String {
    let (unit, scale) = UNITS
        .into_iter()
        .find(|&(_, scale)| bytes.is_multiple_of(scale))
        .unwrap_or(("B", 1));
    format!("{}{unit}", bytes / scale)
}

#[cfg(test)]
mod tests {
    use super::{SizeError::*, *};

    #[test]
    fn every_form_has_its_value() {
        for (text, bytes) in [
            ("1", 1),
            ("4096.0", 4096),
            ("512 b", 512),
            ("1KiB", 1024),
            ("1 mib", 1 << 20),
            ("2Gi", 2 << 30),
            ("1ki", 1024),
            ("1.5GiB", 3 << 29),
            ("0.5 Mi", 1 << 19),
            ("1KB", 1000),
            ("1.1MB", 1_100_000),
            ("3gb", 3_000_000_000),
            ("0.1KiB", 102),
            ("1\u{a0}MiB", 1 << 20),
            ("9223372036854775807", MAX),
            ("1.999999999999999999999999999999KiB", 2047),
        ] {
            assert_eq!(parse(text), Ok(bytes), "{text}");
            assert_eq!(parse(&format(bytes)), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn every_mistake_has_its_reason() {
        for (text, error) in [
            ("0", TooSmall),
            ("0MiB", TooSmall),
            ("-1", TooSmall),
            ("0.0001KiB", TooSmall),
            ("true", NotASize),
            ("", NotASize),
            ("1e6", NotASize),
            ("0x10", NotASize),
            ("1,5MiB", NotASize),
            ("1.2.3MiB", NotASize),
            ("1 000", NotASize),
            ("MiB", NotASize),
            ("1.5", PartOfAByte),
            ("1.5B", PartOfAByte),
            ("9223372036854775808", TooLarge),
            ("99999999999999999999999", TooLarge),
            ("17179869184GiB", TooLarge),
            ("010", LeadingZero),
            ("1 parsec", UnknownUnit),
            ("1m", Ambiguous("1".into(), 'M')),
        ] {
            assert_eq!(parse(text), Err(error), "{text}");
        }
    }
}
