//! Writes a ruling and its lists of limits.

use guard_common::{
    abi::record::flag,
    limits::{stream::Harm, verdict, verdict::Kind},
    matcher::{
        subject::{GROUPS, PolicySet},
        table::{annex, ruling},
    },
};

use super::words::Words;

/// One limit of one rule. They sort as a list has them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit {
    value: u64,
    mildness: u32,
    kind: Kind,
    flags: u32,
    rule_id: u32,
}

impl Limit {
    pub fn new(kind: Kind, value: u64, flags: u32, rule_id: u32) -> Self {
        Self {
            value,
            mildness: verdict::mildness(flags),
            kind,
            flags,
            rule_id,
        }
    }
}

/// The offset of the ruling, or 0 when nobody denies or caps.
pub fn write_ruling(mut limits: Vec<(Limit, PolicySet)>, records: &mut Words) -> u32 {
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

    let mut record = [0; ruling::LEN as usize];
    record[ruling::LOWEST_RETAINED as usize] = lowest(&limits, Kind::Retained);
    let mut list = Vec::new();
    for group in 0..GROUPS {
        list.clear();
        for (limit, policies) in limits.iter().filter(|(_, it)| it.0[group] != 0) {
            let rule = u64::from(limit.kind as u32 | limit.flags) << 32 | u64::from(limit.rule_id);
            list.extend([limit.value, policies.0[group], rule]);
            record[ruling::WATCHERS as usize + group] |= policies.0[group];
        }
        if !list.is_empty() {
            list.push(u64::MAX);
            record[ruling::LISTS as usize + group] = records.intern(&list).into();
        }
    }
    record[ruling::LISTS as usize] |= u64::from(write_annex(&limits, records)) << 32;
    records.intern(&record)
}

/// The offset of the annex, or 0 when the ruling needs none.
fn write_annex(limits: &[(Limit, PolicySet)], records: &mut Words) -> u32 {
    let only_reports = |limit: &Limit| limit.flags & flag::AUDITED_RULE != 0;
    if !(limits.iter()).any(|(limit, _)| limit.kind >= Kind::Walked || only_reports(limit)) {
        return 0;
    }
    let mut record = [0; annex::LEN as usize];
    for harm in Harm::ALL {
        record[annex::LOWEST_HARMS as usize + harm as usize] = lowest(limits, harm.kind());
    }
    record[annex::LOWEST_WALKED as usize] = lowest(limits, Kind::Walked);
    let mut refusers = PolicySet::EMPTY;
    for (_, policies) in limits.iter().filter(|(limit, _)| !only_reports(limit)) {
        refusers.add_all(policies);
    }
    record[annex::REFUSERS as usize..].copy_from_slice(&refusers.0);
    records.intern(&record)
}

fn lowest(limits: &[(Limit, PolicySet)], kind: Kind) -> u64 {
    let first = limits.iter().find(|(limit, _)| limit.kind == kind);
    first.map_or(u64::MAX, |(limit, _)| limit.value)
}
