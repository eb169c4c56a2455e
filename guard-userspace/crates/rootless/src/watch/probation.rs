//! Checks an estimate against the next few calls of a traced reader, before any is refused.

use guard_common::limits::verdict::Kind;

/// Each of these is evidence enough: one huge read, a few large ones, or many small ones.
const ENOUGH: [(u64, u64); 3] = [(1, 16 << 20), (2, 256 << 10), (16, 0)];
/// A process that does this much else first is not streaming the file.
const MAX_OTHER_CALLS: u64 = 1000;
const MAX_OTHER_BYTES: u64 = 16 << 20;

pub struct Probation {
    /// The descriptor whose estimate has reached a limit, and the kind of that.
    pub number: u32,
    pub kind: Kind,
    /// The file's last name, which the other files of a walk have too.
    pub name: Vec<u8>,
    pub is_enforced: bool,
    on_file: Tally,
    elsewhere: Tally,
}

#[derive(Default)]
struct Tally {
    calls: u64,
    bytes: u64,
}

impl Probation {
    pub fn new(number: u32, kind: Kind, name: Vec<u8>, is_enforced: bool) -> Self {
        Self {
            number,
            kind,
            name,
            is_enforced,
            on_file: Tally::default(),
            elsewhere: Tally::default(),
        }
    }

    pub fn has_begun(&self) -> bool {
        self.on_file.calls != 0
    }

    /// Notes a read of the file that is about to be made, and says whether it ends the probation.
    pub fn note_read(&mut self, bytes: u64) -> bool {
        self.on_file.calls += 1;
        self.on_file.bytes += bytes;
        let Tally { calls, bytes } = self.on_file;
        ENOUGH
            .iter()
            .any(|least| calls >= least.0 && bytes >= least.1)
    }

    /// Notes any other call, with what it has read, and says whether it ends the probation.
    pub fn note_other(&mut self, bytes: u64) -> bool {
        self.elsewhere.calls += 1;
        self.elsewhere.bytes += bytes;
        let most_calls = MAX_OTHER_CALLS * (self.on_file.calls + 1);
        self.elsewhere.calls >= most_calls || self.elsewhere.bytes >= MAX_OTHER_BYTES
    }

    /// The file's part of all that was read.
    pub fn share(&self) -> f64 {
        self.on_file.bytes as f64 / (self.on_file.bytes + self.elsewhere.bytes).max(1) as f64
    }

    pub fn mean_read(&self) -> u64 {
        self.on_file.bytes / self.on_file.calls.max(1)
    }

    /// Whether the limit stands as reached, if the file had this share of the unproven bytes.
    pub fn upholds(&self, share: f64) -> bool {
        match self.kind {
            // The harm itself was measured, so the file need only have a real part in it.
            Kind::Memory | Kind::Disk | Kind::Retained | Kind::Walked => share >= 0.25,
            Kind::Deny | Kind::Bytes | Kind::Sequential | Kind::Discarded => share >= 0.9,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share, and whether the limit is upheld, for a reader that alternates two sizes.
    fn outcome(kind: Kind, on_file: u64, elsewhere: u64) -> (u64, bool) {
        let mut probation = Probation::new(3, kind, Vec::new(), true);
        while !probation.note_other(elsewhere) && !probation.note_read(on_file) {}
        let share = probation.share();
        ((100.0 * share).round() as u64, probation.upholds(share))
    }

    #[test]
    fn a_limit_stands_only_if_the_file_accounts_for_it() {
        assert_eq!(outcome(Kind::Discarded, 128 << 10, 0), (100, true));
        assert_eq!(outcome(Kind::Discarded, 1, 0), (100, true));
        assert_eq!(outcome(Kind::Discarded, 4096, 4096), (50, false), "cmp");
        assert_eq!(outcome(Kind::Memory, 4096, 4096), (50, true));
        assert_eq!(outcome(Kind::Memory, 32, 1 << 20), (0, false), "keys");
    }

    #[test]
    fn a_process_that_does_other_things_is_let_go() {
        let mut probation = Probation::new(3, Kind::Memory, Vec::new(), true);
        assert!((0..MAX_OTHER_CALLS).any(|_| probation.note_other(0)));
        assert!(!probation.upholds(probation.share()));
    }
}
