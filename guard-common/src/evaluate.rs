//! The steps of the decision, in order, for every engine.
//!
//! An engine supplies facts through the three traits here. [`evaluate`] runs all three stages:
//!
//! 1. [`match_rules`]: which policies apply to the reader, and do they restrict this file?
//! 2. [`measure`]: how much of each kind of limit will the file have used?
//! 3. [`Decision::of`]: which limit has that reached?
//!
//! The user-space engines call the stages one by one. They keep the result of the first for an
//! open file, run the second once for several nested runs, and repeat the third with estimates.

use crate::{
    decision::Decision,
    limits::{
        access::Access,
        open_file::{OpenFile, ReadCall},
        usage::Usage,
    },
    matcher::{
        lookup::PolicyTable,
        search,
        selection::{ApplicablePolicies, PolicyAccumulator},
    },
};

/// What [`match_rules`] must know about a reader and a file.
pub trait MatchFacts {
    /// Adds what the reader's marks, user and cgroup select. `None` if that cannot be known yet.
    fn select_policies(&mut self, policies: &mut PolicyAccumulator) -> Option<()>;
    fn is_paused(&self) -> bool;
    /// The offset of the file's rules in the table, or 0 if it has none.
    fn file_rules(&mut self) -> u32;
}

/// What [`measure`] must know about a read that is about to happen.
pub trait ReadFacts {
    fn open_file(&self) -> &OpenFile;
    /// The coming call. When this returns, every earlier read must have been counted.
    fn call(&mut self) -> ReadCall;
    fn position(&self) -> u64;
    /// The lowest `maxRetained` on the file, or `u64::MAX`.
    fn lowest_retained(&self) -> u64;
    /// The lowest `maxWalked` on the file, or `u64::MAX`.
    fn lowest_walked(&self) -> u64;
    /// Starts or continues the file's stream, and updates its levels of harm.
    fn follow_stream(&mut self, call: ReadCall);
    /// Samples the memory of the reader and its ancestors, if that is due under `limit`.
    fn sample_growth(&mut self, limit: u64);
    /// Joins the file to its run's walk, and returns the bytes walked so far.
    fn step_walk(&mut self) -> u64;
}

/// All that [`evaluate`] must know.
pub trait Facts: MatchFacts {
    /// Finds the file's counters, or starts them. `None` if there is no room for them.
    /// `is_audited` says that none of the reader's rules for the file can refuse.
    fn meter(&mut self, rules: u32, is_audited: bool) -> Option<impl ReadFacts>;
}

/// The limit that an open or a read has reached, if any.
///
/// `scratch` must be empty. The caller provides it because a BPF program must clear it by hand.
#[inline(always)]
pub fn evaluate(
    table: &(impl PolicyTable + ?Sized),
    facts: &mut impl Facts,
    access: Access,
    scratch: &mut PolicyAccumulator,
) -> Option<Decision> {
    let (rules, policies) = match_rules(table, facts, scratch)?;
    let is_audited = !search::may_refuse(table, rules, &policies.enforced);
    let usage = match (facts.meter(rules, is_audited), access) {
        // The open was reported. Without counters, every read would be reported again.
        (None, Access::Read) if is_audited => return None,
        (None, _) => None,
        (Some(_), Access::Open) => Some(Usage::default()),
        (Some(mut read), Access::Read) => Some(measure(&mut read)),
    };
    Decision::of(table, rules, policies, usage)
}

/// The file's rules and the reader's policies, unless none of those denies or caps the file.
#[inline(always)]
pub fn match_rules<'scratch>(
    table: &(impl PolicyTable + ?Sized),
    facts: &mut impl MatchFacts,
    scratch: &'scratch mut PolicyAccumulator,
) -> Option<(u32, &'scratch ApplicablePolicies)> {
    facts.select_policies(scratch)?;
    let policies = scratch.finish(table, facts.is_paused())?;
    let rules = facts.file_rules();
    (rules != 0 && search::is_restricted(table, rules, &policies.selected))
        .then_some((rules, policies))
}

/// Takes the measurements that are due, and returns the usage by which to judge the read.
#[inline(always)]
pub fn measure(read: &mut impl ReadFacts) -> Usage {
    let call = read.call();
    // This comes first, since a new stream restarts the count of what is retained.
    read.follow_stream(call);
    let limit = read.lowest_retained();
    if limit != u64::MAX {
        read.sample_growth(limit);
    }
    let position = read.position();
    let is_walk =
        read.lowest_walked() != u64::MAX && read.open_file().is_sequential(position, call);
    Usage {
        walked: if is_walk { read.step_walk() } else { 0 },
        ..read.open_file().usage(position, call)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matcher::{
        selection::Selection,
        table::{file_rules, header},
    };

    const RULES: u32 = header::LEN;
    const EFBIG: i32 = 27;
    const ENFILE: i32 = 23;

    /// Policy 1 caps the file at 10 bytes.
    fn table(audited: u64) -> Vec<u64> {
        let list = RULES + file_rules::LEN;
        let mut words = vec![0; list as usize];
        words[header::AUDITED as usize] = audited;
        words[(RULES + file_rules::RESTRICTING) as usize] = 1 << 1;
        words[(RULES + file_rules::LISTS) as usize] = list.into();
        words.extend([10, 1 << 1, 1 << 32, u64::MAX]);
        words
    }

    /// Notes each step that it is asked to take.
    #[derive(Default)]
    struct FakeEngine {
        selection: Selection,
        is_full: bool,
        open: OpenFile,
        steps: Vec<&'static str>,
    }

    impl FakeEngine {
        fn under(policy: u32) -> Self {
            let mut engine = Self::default();
            engine.selection.include.insert(policy);
            engine.open.bytes.set(10);
            engine
        }

        fn errno(&mut self, table: &[u64], access: Access) -> Option<i32> {
            let decision = evaluate(table, self, access, &mut PolicyAccumulator::default());
            Some(decision?.errno(table))
        }
    }

    impl MatchFacts for FakeEngine {
        fn select_policies(&mut self, policies: &mut PolicyAccumulator) -> Option<()> {
            policies.add(&self.selection);
            Some(())
        }

        fn is_paused(&self) -> bool {
            false
        }

        fn file_rules(&mut self) -> u32 {
            self.steps.push("rules");
            RULES
        }
    }

    impl Facts for FakeEngine {
        fn meter(&mut self, _: u32, _: bool) -> Option<impl ReadFacts> {
            self.steps.push("meter");
            (!self.is_full).then_some(self)
        }
    }

    impl ReadFacts for &mut FakeEngine {
        fn open_file(&self) -> &OpenFile {
            &self.open
        }

        fn call(&mut self) -> ReadCall {
            ReadCall {
                bytes: 0,
                offset: Some(0),
            }
        }

        fn position(&self) -> u64 {
            0
        }

        fn lowest_retained(&self) -> u64 {
            1
        }

        fn lowest_walked(&self) -> u64 {
            1
        }

        fn follow_stream(&mut self, _: ReadCall) {
            self.steps.push("stream");
        }

        fn sample_growth(&mut self, _: u64) {
            self.steps.push("growth");
        }

        fn step_walk(&mut self) -> u64 {
            self.steps.push("walk");
            0
        }
    }

    #[test]
    fn a_step_is_taken_only_when_the_earlier_ones_call_for_it() {
        let run = |mut engine: FakeEngine, access| {
            (engine.errno(&table(0), access), engine.steps.join(" "))
        };
        assert_eq!(run(FakeEngine::default(), Access::Read), (None, "".into()));
        assert_eq!(
            run(FakeEngine::under(2), Access::Read),
            (None, "rules".into())
        );
        assert_eq!(
            run(FakeEngine::under(1), Access::Open),
            (None, "rules meter".into())
        );
        assert_eq!(
            run(FakeEngine::under(1), Access::Read),
            (Some(EFBIG), "rules meter stream growth walk".into())
        );
    }

    #[test]
    fn a_file_that_cannot_be_metered_is_refused_or_reported_at_its_open() {
        let errnos = |audited| {
            let mut engine = FakeEngine::under(1);
            engine.is_full = true;
            [Access::Open, Access::Read].map(|access| engine.errno(&table(audited), access))
        };
        assert_eq!(errnos(0), [Some(ENFILE); 2]);
        assert_eq!(errnos(1 << 1), [Some(0), None]);
    }
}
