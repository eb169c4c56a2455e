//! Tests of the watch engine alone.

mod attach;
mod bystanders;
mod choice;
mod offenders;
mod start_hook;
mod untraceable;

use crate::support::Case;

pub fn cases() -> Vec<Case> {
    let modules = [
        choice::cases(),
        offenders::cases(),
        bystanders::cases(),
        untraceable::cases(),
        attach::cases(),
        start_hook::cases(),
    ];
    modules.into_iter().flatten().collect()
}
