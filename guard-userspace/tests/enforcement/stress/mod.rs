//! Slow tests: large numbers, and things going wrong.

mod accidents;
mod agreement;
mod containers;
mod crowds;
mod floods;
mod leaks;
mod no_gap;
mod walk;

use crate::support::Case;

pub fn cases() -> Vec<Case> {
    let modules = [
        accidents::cases(),
        agreement::cases(),
        floods::cases(),
        no_gap::cases(),
        crowds::cases(),
        leaks::cases(),
        walk::cases(),
        containers::cases(),
    ];
    modules.into_iter().flatten().collect()
}
