//! Tests of the seccomp engine alone.

mod choice;
mod gaps;
mod nesting;
mod rights;
mod supervision;

use crate::support::Case;

pub fn cases() -> Vec<Case> {
    let modules = [
        choice::cases(),
        rights::cases(),
        gaps::cases(),
        nesting::cases(),
        supervision::cases(),
    ];
    modules.into_iter().flatten().collect()
}
