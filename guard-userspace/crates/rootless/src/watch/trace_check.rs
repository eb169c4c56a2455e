//! Tests an estimate against a traced reader's next few calls, before any read is refused.

use guard_common::limits::usage::Kind;

/// Each `(calls, bytes)` is enough evidence: one huge read, a few large ones, or many small ones.
const ENOUGH: [(u64, u64); 3] = [(1, 16 << 20), (2, 256 << 10), (16, 0)];
/// A process that does this much other work first is not streaming the file.
const MAX_OTHER_CALLS: u64 = 1000;
const MAX_OTHER_BYTES: u64 = 16 << 20;

pub struct TraceCheck {
    /// The descriptor whose estimate has reached a limit, and the kind of that limit.
    pub fd: u32,
    pub kind: Kind,
    /// The last component of the file's path, which the other files of a walk have too.
    pub name: Vec<u8>,
    pub is_enforced: bool,
    on_file: CallTotals,
    elsewhere: CallTotals,
}

#[derive(Default)]
struct CallTotals {
    calls: u64,
    bytes: u64,
}

impl TraceCheck {
    pub fn new(fd: u32, kind: Kind, name: Vec<u8>, is_enforced: bool) -> Self {
        Self {
            fd,
            kind,
            name,
            is_enforced,
            on_file: CallTotals::default(),
            elsewhere: CallTotals::default(),
        }
    }

    pub fn has_begun(&self) -> bool {
        self.on_file.calls != 0
    }

    /// Notes a read of the file that is about to be made. Returns whether the check is complete.
    pub fn note_read(&mut self, bytes: u64) -> bool {
        self.on_file.calls += 1;
        self.on_file.bytes += bytes;
        let CallTotals { calls, bytes } = self.on_file;
        ENOUGH.iter().any(|min| calls >= min.0 && bytes >= min.1)
    }

    /// Notes any other call, and the bytes that it has read. Returns whether the check should end.
    pub fn note_other(&mut self, bytes: u64) -> bool {
        self.elsewhere.calls += 1;
        self.elsewhere.bytes += bytes;
        let most_calls = MAX_OTHER_CALLS * (self.on_file.calls + 1);
        self.elsewhere.calls >= most_calls || self.elsewhere.bytes >= MAX_OTHER_BYTES
    }

    /// The fraction of all bytes read during the check that came from the file.
    pub fn fraction(&self) -> f64 {
        self.on_file.bytes as f64 / (self.on_file.bytes + self.elsewhere.bytes).max(1) as f64
    }

    pub fn mean_read(&self) -> u64 {
        self.on_file.bytes / self.on_file.calls.max(1)
    }

    /// Whether the limit counts as reached, if this fraction of the unverified bytes
    /// was the file's.
    pub fn confirms(&self, fraction: f64) -> bool {
        match self.kind {
            // The harm itself was measured, so the file need only have a substantial part in it.
            Kind::Memory | Kind::Disk | Kind::Retained | Kind::Walked => fraction >= 0.25,
            Kind::Deny | Kind::Bytes | Kind::Sequential | Kind::Discarded => fraction >= 0.9,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The percentage, and whether the limit is confirmed, for a reader that alternates two sizes.
    fn outcome(kind: Kind, on_file: u64, elsewhere: u64) -> (u64, bool) {
        let mut check = TraceCheck::new(3, kind, Vec::new(), true);
        while !check.note_other(elsewhere) && !check.note_read(on_file) {}
        let fraction = check.fraction();
        ((100.0 * fraction).round() as u64, check.confirms(fraction))
    }

    #[test]
    fn a_limit_is_confirmed_only_if_the_file_accounts_for_it() {
        assert_eq!(outcome(Kind::Discarded, 128 << 10, 0), (100, true));
        assert_eq!(outcome(Kind::Discarded, 1, 0), (100, true));
        assert_eq!(outcome(Kind::Discarded, 4096, 4096), (50, false), "cmp");
        assert_eq!(outcome(Kind::Memory, 4096, 4096), (50, true));
        assert_eq!(outcome(Kind::Memory, 32, 1 << 20), (0, false), "keys");
    }

    #[test]
    fn a_process_that_does_other_things_is_released() {
        let mut check = TraceCheck::new(3, Kind::Memory, Vec::new(), true);
        assert!((0..MAX_OTHER_CALLS).any(|_| check.note_other(0)));
        assert!(!check.confirms(check.fraction()));
    }
}
