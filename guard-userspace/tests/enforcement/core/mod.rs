//! Quick tests, for every kernel.

mod actions;
mod agent_hook;
mod audit;
mod baseline;
mod caches;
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
mod identity;
mod lifecycle;
mod nesting;
mod persist;
mod process_rules;
mod queries;
mod quiet;
mod quotas;
mod retained;
mod rule_options;
mod selectors;
mod start_up;
mod sudo;
mod transparency;
mod user_files;
mod ways;

use crate::support::Case;

pub fn cases() -> Vec<Case> {
    let needs_guard = [
        lifecycle::cases(),
        selectors::cases(),
        control::cases(),
        doctor::cases(),
        persist::cases(),
        quotas::cases(),
        caches::cases(),
        faults::cases(),
    ];
    let any_engine = [
        actions::cases(),
        audit::cases(),
        identity::cases(),
        ways::cases(),
        descriptors::cases(),
        baseline::cases(),
        retained::cases(),
        harms::cases(),
        devices::cases(),
        rule_options::cases(),
        exec::cases(),
        exec_alone::cases(),
        transparency::cases(),
        exclusions::cases(),
        sudo::cases(),
        events::cases(),
        agent_hook::cases(),
        process_rules::cases(),
        queries::cases(),
        quiet::cases(),
        nesting::cases(),
        start_up::cases(),
        user_files::cases(),
    ];
    let needs_guard = needs_guard.into_iter().flatten().map(Case::needs_guard);
    needs_guard
        .chain(any_engine.into_iter().flatten())
        .collect()
}
