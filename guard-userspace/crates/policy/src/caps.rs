//! The limits that a `cap` rule can set.

use guard_common::limits::usage::Kind;

use crate::{share, size};

/// Each kind of limit, and its key in a rule.
pub const KEYS: [(Kind, &str); 7] = [
    (Kind::Bytes, "maxBytes"),
    (Kind::Sequential, "maxSequential"),
    (Kind::Retained, "maxRetained"),
    (Kind::Walked, "maxWalked"),
    (Kind::Memory, "maxMemoryShare"),
    (Kind::Disk, "maxDiskShare"),
    (Kind::Discarded, "maxDiscarded"),
];

/// The limits of one rule, which sets at least one. A size lies in `1..=i64::MAX`, and a share
/// in `1..=WHOLE`, where `WHOLE` means `auto`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits([Option<u64>; KEYS.len()]);

impl Limits {
    pub fn get(&self, kind: Kind) -> Option<u64> {
        self.iter().find(|it| it.0 == kind).map(|(_, limit)| limit)
    }

    pub fn iter(self) -> impl Iterator<Item = (Kind, u64)> {
        (KEYS.into_iter().zip(self.0)).filter_map(|((kind, _), limit)| Some((kind, limit?)))
    }
}

/// Of two limits of one kind, the later is kept.
impl Extend<(Kind, u64)> for Limits {
    fn extend<I: IntoIterator<Item = (Kind, u64)>>(&mut self, limits: I) {
        for (kind, limit) in limits {
            if let Some(at) = KEYS.iter().position(|key| key.0 == kind) {
                self.0[at] = Some(limit);
            }
        }
    }
}

impl FromIterator<(Kind, u64)> for Limits {
    fn from_iter<I: IntoIterator<Item = (Kind, u64)>>(limits: I) -> Self {
        let mut all = Self::default();
        all.extend(limits);
        all
    }
}

/// `None` for a denial.
pub fn key(kind: Kind) -> Option<&'static str> {
    KEYS.iter().find(|it| it.0 == kind).map(|&(_, key)| key)
}

/// A limit's value as it is written in a policy.
pub(crate) fn format(kind: Kind, limit: u64) -> String {
    if kind.is_share() {
        share::format(limit)
    } else {
        size::format(limit)
    }
}
