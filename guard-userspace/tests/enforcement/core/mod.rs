//! Quick tests, for every kernel.

mod actions;
mod audit;
mod baseline;
mod control;
mod descriptors;
mod devices;
mod doctor;
mod events;
mod exclusions;
mod exec;
mod exec_alone;
mod faults;
mod harms;
mod hook;
mod identity;
mod inquiries;
mod invisible;
mod lifecycle;
mod manners;
mod nesting;
mod persist;
mod quiet;
mod retained;
mod selectors;
mod shares;
mod shortcuts;
mod sudo;
mod ways;

use crate::support::Case;

pub fn cases() -> Vec<Case> {
    let of_guard = [
        lifecycle::cases(),
        selectors::cases(),
        control::cases(),
        doctor::cases(),
        persist::cases(),
        shares::cases(),
        shortcuts::cases(),
        faults::cases(),
    ];
    let of_engines = [
        actions::cases(),
        audit::cases(),
        identity::cases(),
        ways::cases(),
        descriptors::cases(),
        baseline::cases(),
        retained::cases(),
        harms::cases(),
        devices::cases(),
        manners::cases(),
        exec::cases(),
        exec_alone::cases(),
        invisible::cases(),
        exclusions::cases(),
        sudo::cases(),
        events::cases(),
        hook::cases(),
        inquiries::cases(),
        quiet::cases(),
        nesting::cases(),
    ];
    let of_guard = of_guard.into_iter().flatten().map(Case::of_guard);
    of_guard.chain(of_engines.into_iter().flatten()).collect()
}
