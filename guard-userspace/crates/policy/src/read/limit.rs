//! Reads the value of a limit.

use guard_common::limits::verdict::Kind;

use super::field::Field;
use crate::{
    diagnostic::{Problem, quote},
    share, size,
    size::SizeError,
};

pub fn read(kind: Kind, field: Field) -> Result<u64, Problem> {
    let text = field.text().unwrap_or_default();
    if !kind.is_share() {
        return size(field, text);
    }
    share::parse(text).ok_or_else(|| {
        field.span().problem(
            "policy.invalid-share",
            format_args!(
                "`{}` must be `auto`, or a percentage from 0.01% to 99.99%",
                field.key
            ),
            "write it with its sign, such as `30%`",
        )
    })
}

fn size(field: Field, text: &str) -> Result<u64, Problem> {
    const FORMS: &str =
        "write a whole number of bytes, or a number with B, KiB, MiB, GiB, kB, MB or GB";
    size::parse(text).map_err(|error| {
        let (fault, cure) = match error {
            SizeError::NotASize => ("must be a size, such as `1MiB`", FORMS.to_owned()),
            SizeError::UnknownUnit => ("has an unknown unit", FORMS.to_owned()),
            SizeError::PartOfAByte => (
                "must be a whole number of bytes",
                "a fraction needs a larger unit, as in `1.5MiB`".to_owned(),
            ),
            SizeError::LeadingZero => (
                "starts with 0, which some YAML readers take for octal",
                "remove the leading zeros".to_owned(),
            ),
            SizeError::TooSmall => (
                "must be at least one byte",
                "to refuse every read, use `action: deny`".to_owned(),
            ),
            SizeError::TooLarge => (
                "must be less than 8 EiB",
                "for no limit, use `action: allow`".to_owned(),
            ),
            SizeError::Ambiguous(number, unit) => (
                "has an ambiguous unit: Docker counts it in 1024s, Kubernetes in 1000s",
                format!(
                    "write {} or {}",
                    quote(&format!("{number}{unit}iB")),
                    quote(&format!("{number}{unit}B"))
                ),
            ),
        };
        field.span().problem(
            "policy.invalid-size",
            format_args!("`{}` {fault}", field.key),
            cure,
        )
    })
}
