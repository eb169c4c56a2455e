//! Parses and formats shares: percentages such as `30%`.

use guard_common::limits::usage::{AUTO, WHOLE};

const PER_CENT: u64 = WHOLE / 100;

/// In parts of [`WHOLE`]. `None` unless it is `auto`, or lies between 0.01% and 99.99%.
pub fn parse(text: &str) -> Option<u64> {
    if text.trim() == "auto" {
        return Some(AUTO);
    }
    let number = text.trim().strip_suffix('%')?.trim_end();
    let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
    let is_plain = |digits: &str| {
        (1..=2).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit())
    };
    (is_plain(whole) && is_plain(fraction))
        .then(|| format!("{whole}{fraction:0<2}").parse().ok())?
        .filter(|&share| share != 0)
}

pub fn per_cent(share: u64) -> f64 {
    share as f64 / PER_CENT as f64
}

pub fn of_per_cent(per_cent: f64) -> u64 {
    (per_cent * PER_CENT as f64).round() as u64
}

/// Formats a share so that [`parse`] gives it back exactly.
pub fn format(share: u64) -> String {
    match share {
        AUTO => "auto".into(),
        _ => format!("{}%", per_cent(share)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_share_survives_being_written() {
        for share in 1..=AUTO {
            assert_eq!(parse(&format(share)), Some(share));
            assert_eq!(of_per_cent(per_cent(share)), share);
        }
        assert_eq!(
            ["30%", "2.5 %", "05%"].map(parse),
            [3000, 250, 500].map(Some)
        );
    }

    #[test]
    fn anything_else_is_refused() {
        for text in "30 0.3 0% 100% -5% +5% 1e1% .5% 5.% 0.001% 2,5% % 30%% 1GiB".split(' ') {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
