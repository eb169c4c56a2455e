//! Reads the value of a limit: a size, or a share.

use guard_common::limits::usage::Kind;

use super::field::Field;
use crate::{
    diagnostic::{Diagnostic, quote},
    share, size,
    size::SizeError,
};

pub fn read(kind: Kind, field: Field) -> Result<u64, Diagnostic> {
    let (key, text) = (field.key, field.text().unwrap_or_default());
    if !kind.is_share() {
        return size(
            field,
            "to refuse every read, use `action: deny`",
            "for no limit, use `action: allow`",
        );
    }
    share::parse(text).ok_or_else(|| {
        let cause = format!("`{key}` must be `auto`, or a percentage from 0.01% to 99.99%");
        let cure = "write it with its sign, such as `30%`";
        field.diagnose("policy.invalid-share", cause, cure)
    })
}

/// `if_zero` and `if_huge` are the cures for a size out of range.
pub fn size(field: Field, if_zero: &str, if_huge: &str) -> Result<u64, Diagnostic> {
    const FORMS: &str =
        "write a whole number of bytes, or a number with B, KiB, MiB, GiB, kB, MB or GB";
    let error = match size::parse(field.text().unwrap_or_default()) {
        Ok(size) => return Ok(size),
        Err(error) => error,
    };
    let (cause, cure) = match error {
        SizeError::NotASize => ("must be a size, such as `1MiB`", FORMS),
        SizeError::UnknownUnit => ("has an unknown unit", FORMS),
        SizeError::PartOfAByte => (
            "must be a whole number of bytes",
            "a fraction needs a larger unit, as in `1.5MiB`",
        ),
        SizeError::LeadingZero => (
            "starts with 0, which some YAML readers take for octal",
            "remove the leading zeros",
        ),
        SizeError::TooSmall => ("must be at least one byte", if_zero),
        SizeError::TooLarge => ("must be less than 8 EiB", if_huge),
        SizeError::Ambiguous(number, unit) => {
            let [binary, decimal] = ["iB", "B"].map(|end| quote(&format!("{number}{unit}{end}")));
            (
                "has an ambiguous unit: Docker counts it in 1024s, Kubernetes in 1000s",
                &*format!("write {binary} or {decimal}"),
            )
        }
    };
    let cause = format!("`{}` {cause}", field.key);
    Err(field.diagnose("policy.invalid-size", cause, cure))
}
