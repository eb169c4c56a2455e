//! Writes the record of file rules, with its extension and its sorted lists of limits.

use guard_common::{
    limits::{stream::Harm, usage::Kind},
    matcher::{
        flag,
        policy_set::{GROUPS, PolicySet},
        table::{extension, file_rules},
    },
};

use super::records::TableRecords;

/// One limit of one rule. The fields are in the order by which a list is sorted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LimitEntry {
    value: u64,
    /// Of equal limits, the one with the stricter flags comes first.
    leniency: u32,
    kind: Kind,
    flags: u32,
    rule_id: u32,
}

impl LimitEntry {
    pub fn new(kind: Kind, value: u64, flags: u32, rule_id: u32) -> Self {
        Self {
            value,
            leniency: flag::tie_rank(flags),
            kind,
            flags,
            rule_id,
        }
    }
}

/// Returns the offset of the record, or 0 when no policy denies or caps.
pub fn write_file_rules(
    mut limits: Vec<(LimitEntry, PolicySet)>,
    records: &mut TableRecords,
) -> u32 {
    limits.retain(|(_, policies)| !policies.is_empty());
    if limits.is_empty() {
        return 0;
    }
    limits.sort_unstable_by_key(|(limit, _)| *limit);
    limits.dedup_by(|later, earlier| {
        later.0 == earlier.0 && {
            earlier.1.add_all(&later.1);
            true
        }
    });

    let mut record = [0; file_rules::LEN as usize];
    record[file_rules::LOWEST_RETAINED as usize] = lowest(&limits, Kind::Retained);
    let mut list = Vec::new();
    for group in 0..GROUPS {
        list.clear();
        for (limit, policies) in limits.iter().filter(|(_, it)| it.0[group] != 0) {
            let rule = u64::from(limit.kind as u32 | limit.flags) << 32 | u64::from(limit.rule_id);
            list.extend([limit.value, policies.0[group], rule]);
            record[file_rules::RESTRICTING as usize + group] |= policies.0[group];
        }
        if !list.is_empty() {
            list.push(u64::MAX);
            record[file_rules::LISTS as usize + group] = records.intern(&list).into();
        }
    }
    record[file_rules::LISTS as usize] |= u64::from(write_extension(&limits, records)) << 32;
    records.intern(&record)
}

/// Returns the offset of the extension, or 0 when the limits need none.
fn write_extension(limits: &[(LimitEntry, PolicySet)], records: &mut TableRecords) -> u32 {
    let only_reports = |limit: &LimitEntry| limit.flags & flag::AUDITED_RULE != 0;
    if !(limits.iter()).any(|(limit, _)| limit.kind >= Kind::Walked || only_reports(limit)) {
        return 0;
    }
    let mut record = [0; extension::LEN as usize];
    for harm in Harm::ALL {
        record[extension::LOWEST_HARMS as usize + harm as usize] = lowest(limits, harm.kind());
    }
    record[extension::LOWEST_WALKED as usize] = lowest(limits, Kind::Walked);
    let mut enforcing = PolicySet::EMPTY;
    for (_, policies) in limits.iter().filter(|(limit, _)| !only_reports(limit)) {
        enforcing.add_all(policies);
    }
    record[extension::REFUSING as usize..].copy_from_slice(&enforcing.0);
    records.intern(&record)
}

fn lowest(limits: &[(LimitEntry, PolicySet)], kind: Kind) -> u64 {
    let first = limits.iter().find(|(limit, _)| limit.kind == kind);
    first.map_or(u64::MAX, |(limit, _)| limit.value)
}
