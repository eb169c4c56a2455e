//! Puts every rule's paths into the automaton, and into the prefilters, which rule out most
//! files by the first letter and the length of their name.

use guard_common::matcher::{
    identity::{Device, PathRoot, device_bit, device_chunk, leaf_bit},
    table::header,
};
use guard_error::Failure;

use super::{
    dfa::{Dfa, StateId},
    file_rules::{FileRulesCompiler, ReaderScope, RuleMatch},
    nfa::Nfa,
    records::TableRecords,
};
use crate::{
    devices::{DeviceRange, Inventory},
    model::{Action, Policy},
    pattern::Pattern,
};

/// Returns the start state of each root that holds files.
pub fn add(
    policies: &[Policy],
    host: &Inventory,
    dfa: &mut Dfa,
    records: &mut TableRecords,
) -> Result<[StateId; PathRoot::ALL.len()], Failure> {
    let file_rules = FileRulesCompiler::new(policies);
    let mut nfa = Nfa::new();
    let [paths, devices, nothing] = [(); 3].map(|()| nfa.add_root());
    for (index, rule) in file_rules.rules() {
        let found = |scope| RuleMatch { rule: index, scope };
        let restricts = rule.action != Action::Allow;
        for pattern in &rule.paths {
            nfa.begin(&rule.place, pattern)?;
            if pattern.is_device() {
                for (range, scope) in device_ranges(pattern, host) {
                    for name in device_names(range) {
                        nfa.add_name(devices, &name, found(scope));
                    }
                    if restricts {
                        set_prefilter_bit(records, PathRoot::Device, device_bit(range.first));
                    }
                }
            } else {
                let scope = match pattern.is_own_only() {
                    true => ReaderScope::Owner,
                    false => ReaderScope::All,
                };
                nfa.add_file(paths, pattern.glob().names(), found(scope));
                if restricts {
                    add_to_prefilters(records, pattern);
                }
            }
        }
        records.set(header::READ_COUNTERS, rule.read_counters());
    }
    nfa.share_last_stars();
    let starts = PathRoot::ALL.map(|root| match root {
        PathRoot::Device => (devices, ""),
        PathRoot::Cgroup => (nothing, ""),
        _ => (paths, root.mount_point()),
    });
    let payload_of = |matches: &mut [RuleMatch], records: &mut TableRecords, steps: &mut usize| {
        file_rules.payload(matches, records, steps)
    };
    dfa.add(&nfa, starts, payload_of, records)
}

/// The devices that a pattern names on this host, and the readers for whom it matches them.
fn device_ranges(pattern: &Pattern, host: &Inventory) -> Vec<(DeviceRange, ReaderScope)> {
    let core = (pattern.core_devices())
        .filter_map(|it| it.number(host.watchdog_major))
        .map(|device| (DeviceRange::one(device), ReaderScope::All));
    let others = pattern.other_devices(host).into_iter().map(|range| {
        match pattern.exempts_own(host.path_of(range.first).trim_start_matches("/dev/")) {
            true => (range, ReaderScope::Others),
            false => (range, ReaderScope::All),
        }
    });
    core.chain(others).collect()
}

/// The fewest patterns over [`device_chunk`] names that match just this range. Each `?` stands for
/// four bits.
fn device_names(range: DeviceRange) -> Vec<String> {
    let (mut next, mut left, mut names) = (range.first.0, range.count, Vec::new());
    while left != 0 {
        let wild = next.trailing_zeros().min(left.ilog2()) / 4;
        let letters = device_chunk(Device(next)).to_le_bytes().map(char::from);
        let fixed: String = letters[..letters.len() - wild as usize].iter().collect();
        names.push(format!("{fixed:?<8}"));
        (next, left) = (next.wrapping_add(1 << (4 * wild)), left - (1 << (4 * wild)));
    }
    names
}

/// Lets every name that the pattern's last component can match pass the prefilters.
fn add_to_prefilters(records: &mut TableRecords, pattern: &Pattern) {
    let leaf = pattern.glob().names().last().map(|name| name.as_bytes());
    for root in pattern.roots() {
        match leaf {
            Some(name @ [first, ..]) if *first != b'?' && !name.contains(&b'*') => {
                set_prefilter_bit(records, root, leaf_bit(*first, name.len() as u32));
            }
            _ => (0..4).for_each(|word| records.set(prefilter(root) + word, u64::MAX)),
        }
    }
}

fn set_prefilter_bit(records: &mut TableRecords, root: PathRoot, bit: u8) {
    records.set(prefilter(root) + u32::from(bit / 64), 1 << (bit % 64));
}

fn prefilter(root: PathRoot) -> u32 {
    header::LEAF_FILTERS + 4 * root as u32
}
