//! Puts every rule's paths into the automaton, the leaf filters and the meters.

use guard_common::matcher::{
    identity::{Device, Root, device_bit, device_chunk, leaf_bit},
    table::header,
};
use guard_error::Failure;

use super::{
    dfa::{Dfa, StateId},
    nfa::Nfa,
    rulings::{Match, Readers, Rulings},
    words::Words,
};
use crate::{
    devices::{Inventory, Numbers},
    model::{Action, Policy},
    pattern::Pattern,
};

/// Returns the start state of each root that holds files.
pub fn add(
    policies: &[Policy],
    host: &Inventory,
    dfa: &mut Dfa,
    records: &mut Words,
) -> Result<[StateId; Root::ALL.len()], Failure> {
    let mut rulings = Rulings::new(policies);
    let mut nfa = Nfa::new();
    let [paths, devices, nothing] = [(); 3].map(|()| nfa.add_root());
    for (id, rule) in rulings.rules() {
        for pattern in &rule.paths {
            nfa.begin(&rule.place, pattern)?;
            let found = |readers| Match { rule: id, readers };
            let restricts = rule.action != Action::Allow;
            if pattern.is_device() {
                let core = (pattern
                    .core_devices()
                    .filter_map(|it| it.number(host.watchdog_major)))
                .map(|device| (Numbers::one(device), Readers::All));
                let others = pattern.other_devices(host).into_iter().map(|numbers| {
                    match pattern
                        .spares_own(host.path_of(numbers.first).trim_start_matches("/dev/"))
                    {
                        true => (numbers, Readers::Others),
                        false => (numbers, Readers::All),
                    }
                });
                for (numbers, readers) in core.chain(others) {
                    for name in spell(numbers) {
                        nfa.add_name(devices, &name, found(readers));
                    }
                    if restricts {
                        admit(records, Root::Device, device_bit(numbers.first));
                    }
                }
            } else {
                let readers = if pattern.is_own_only() {
                    Readers::Owner
                } else {
                    Readers::All
                };
                nfa.add_file(paths, pattern.glob().names(), found(readers));
                if restricts {
                    admit_leaves(records, pattern);
                }
            }
            if matches!(rule.action, Action::Cap(_)) {
                records.set(header::METERS, pattern.meters());
            }
        }
    }
    nfa.share_last_stars();
    let starts = Root::ALL.map(|root| match root {
        Root::Device => (devices, ""),
        Root::Cgroup => (nothing, ""),
        _ => (paths, root.mount_point()),
    });
    dfa.add(&nfa, starts, &mut rulings, records)
}

/// The fewest names that spell just these devices, where `?` stands for any four bits.
fn spell(numbers: Numbers) -> Vec<String> {
    let (mut next, mut left, mut names) = (numbers.first.0, numbers.count, Vec::new());
    while left != 0 {
        let wild = next.trailing_zeros().min(left.ilog2()) / 4;
        let letters = device_chunk(Device(next)).to_le_bytes().map(char::from);
        let fixed: String = letters[..letters.len() - wild as usize].iter().collect();
        names.push(format!("{fixed:?<8}"));
        (next, left) = (next.wrapping_add(1 << (4 * wild)), left - (1 << (4 * wild)));
    }
    names
}

/// Lets through the leaf filters every name that the pattern's last can match.
fn admit_leaves(records: &mut Words, pattern: &Pattern) {
    let leaf = pattern.glob().names().last().map(|name| name.as_bytes());
    for root in pattern.roots() {
        match leaf {
            Some(name @ [first, ..]) if *first != b'?' && !name.contains(&b'*') => {
                admit(records, root, leaf_bit(*first, name.len() as u32));
            }
            _ => (0..4).for_each(|word| records.set(filter(root) + word, u64::MAX)),
        }
    }
}

fn admit(records: &mut Words, root: Root, bit: u8) {
    records.set(filter(root) + u32::from(bit / 64), 1 << (bit % 64));
}

fn filter(root: Root) -> u32 {
    header::LEAF_FILTERS + 4 * root as u32
}
