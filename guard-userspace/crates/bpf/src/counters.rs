//! Keeps a counting program on each read operation that a cap relies on, and tests each one.

use std::{collections::HashMap, path::Path};

use anyhow::Result;
use guard_common::matcher::read_counter::ReadCounter;
use guard_error::{Failure, FailureKind};

use crate::{
    host, read_operations,
    read_operations::{CounterProgram, Need, ReadOperation, SampleRead},
};

const NOT_COUNTED: &str = "host.not-counted";

/// How a program counted a sample read.
pub enum SampleCount {
    Exact,
    Wrong {
        delivered: u64,
        counted: u64,
    },
    /// The guard cannot read the sample, for this reason.
    Untried(String),
}

/// Attaches and tests counting programs. Unit tests replace it with a fake kernel.
pub trait CounterHost {
    fn candidates(
        &self,
        programs: &'static [CounterProgram],
    ) -> Vec<(&'static CounterProgram, u32)>;
    fn attach(&mut self, program: &'static CounterProgram, function: u32) -> Result<()>;
    fn detach(&mut self, program: &'static CounterProgram) -> Result<()>;
    fn count(&mut self, sample: SampleRead) -> Result<SampleCount>;
}

#[derive(Default)]
pub struct AttachedCounters {
    /// The bits of the counters whose programs are all attached.
    attached_bits: u64,
    /// The counters whose sample file cannot be read.
    untested: HashMap<ReadCounter, Failure>,
    /// The counters that an earlier guard's policies need, but that count nothing on this kernel.
    uncounted: HashMap<ReadCounter, Failure>,
}

impl AttachedCounters {
    /// Attaches the programs of each of these counters, unless that has been done.
    pub fn attach(&mut self, counters: u64, kernel: &mut impl CounterHost) -> Result<()> {
        let missing = counters & !self.attached_bits;
        for counter in (ReadCounter::ALL.into_iter()).filter(|it| missing & it.bit() != 0) {
            let attached = read_operations::operations_of(counter.bit())
                .try_for_each(|operation| self.attach_operation(operation, kernel));
            if attached.is_err() {
                self.detach(counter.bit(), kernel)?;
                return attached;
            }
            self.uncounted.remove(&counter);
            self.attached_bits |= counter.bit();
        }
        Ok(())
    }

    /// Like [`attach`](Self::attach), but only logs a counter that counts nothing. The earlier
    /// guard's counted no better, and its policies can be changed only once this guard has started.
    pub fn inherit(&mut self, counters: u64, kernel: &mut impl CounterHost) -> Result<()> {
        for counter in (ReadCounter::ALL.into_iter()).filter(|it| counters & it.bit() != 0) {
            match self
                .attach(counter.bit(), kernel)
                .map_err(|error| Failure::from_error(&error))
            {
                Err(failure) if failure.code == NOT_COUNTED => {
                    tracing::error!("{}", failure.one_line());
                    self.uncounted.insert(counter, failure);
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    pub fn release(&mut self, counters: u64, kernel: &mut impl CounterHost) -> Result<()> {
        self.uncounted.retain(|it, _| counters & it.bit() == 0);
        self.detach(counters, kernel)
    }

    fn detach(&mut self, counters: u64, kernel: &mut impl CounterHost) -> Result<()> {
        self.attached_bits &= !counters;
        self.untested.retain(|it, _| counters & it.bit() == 0);
        (read_operations::operations_of(counters).flat_map(|operation| operation.programs))
            .try_for_each(|program| kernel.detach(program))
    }

    /// Why some of the caps in force may not be counted.
    pub fn untested(&self) -> impl Iterator<Item = &Failure> {
        self.untested.values().chain(self.uncounted.values())
    }

    fn attach_operation(
        &mut self,
        operation: &ReadOperation,
        kernel: &mut impl CounterHost,
    ) -> Result<()> {
        let candidates = kernel.candidates(operation.programs);
        let sample = match operation.need {
            Need::IfOffered => {
                // If the kernel uses it, the sample of a later operation shows whether this has
                // worked.
                let _ = (candidates.into_iter())
                    .any(|(program, id)| kernel.attach(program, id).is_ok());
                return Ok(());
            }
            Need::IfExists(sample) if candidates.is_empty() && !Path::new(sample.path).exists() => {
                return Ok(());
            }
            Need::IfExists(sample) | Need::Always(sample) => sample,
        };
        let mut last_failure = host::missing_function(operation.programs[0].function);
        for (program, id) in candidates {
            last_failure = match kernel
                .attach(program, id)
                .and_then(|()| kernel.count(sample))
            {
                Ok(SampleCount::Exact) => return Ok(()),
                Ok(SampleCount::Untried(reason)) => {
                    let warning = untested(sample, &reason);
                    tracing::warn!("{}", warning.one_line());
                    self.untested.insert(operation.counter, warning);
                    return Ok(());
                }
                Ok(SampleCount::Wrong { delivered, counted }) => {
                    miscounted(program, sample, delivered, counted)
                }
                Err(error) => match Failure::from_error(&error) {
                    failure if failure.kind() == FailureKind::Host => failure,
                    _ => return Err(error),
                },
            };
            kernel.detach(program)?;
        }
        last_failure.cause = format!(
            "reads of {} cannot be counted: {}",
            sample.path, last_failure.cause
        );
        Err(last_failure.into())
    }
}

fn miscounted(
    program: &CounterProgram,
    sample: SampleRead,
    delivered: u64,
    counted: u64,
) -> Failure {
    Failure::new(
        NOT_COUNTED,
        format_args!(
            "a hook on `{}` saw {counted} of {delivered} bytes",
            program.function
        ),
        format_args!(
            "on this kernel, use `deny` or `allow` for files like {}, or a newer readguard",
            sample.path
        ),
    )
}

fn untested(sample: SampleRead, reason: &str) -> Failure {
    Failure::new(
        "host.not-proven",
        format_args!(
            "caps on files like {} are untried, as the guard cannot read it: {reason}",
            sample.path
        ),
        "run the guard as root, where that file is not hidden from it",
    )
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// A kernel that describes `functions`, and whose reads go through those in `used`.
    #[derive(Default)]
    struct FakeHost {
        functions: &'static str,
        used: &'static [(&'static str, &'static str)],
        unattachable: &'static str,
        attached: BTreeSet<&'static str>,
    }

    impl CounterHost for FakeHost {
        fn candidates(
            &self,
            programs: &'static [CounterProgram],
        ) -> Vec<(&'static CounterProgram, u32)> {
            let is_known =
                |it: &&CounterProgram| self.functions.split(' ').any(|name| name == it.function);
            programs.iter().filter(is_known).map(|it| (it, 1)).collect()
        }

        fn attach(&mut self, program: &'static CounterProgram, _: u32) -> Result<()> {
            if program.function == self.unattachable {
                return Err(host::attach_failure(
                    program.function,
                    &std::io::ErrorKind::NotFound.into(),
                )
                .into());
            }
            self.attached.insert(program.function);
            Ok(())
        }

        fn detach(&mut self, program: &'static CounterProgram) -> Result<()> {
            self.attached.remove(program.function);
            Ok(())
        }

        fn count(&mut self, sample: SampleRead) -> Result<SampleCount> {
            let mut ways = self
                .used
                .iter()
                .filter(|(path, _)| *path == sample.path)
                .peekable();
            Ok(if ways.peek().is_none() {
                SampleCount::Untried("it is hidden".into())
            } else if ways.any(|(_, function)| self.attached.contains(function)) {
                SampleCount::Exact
            } else {
                SampleCount::Wrong {
                    delivered: 8,
                    counted: 0,
                }
            })
        }
    }

    fn attach(
        counter: ReadCounter,
        mut kernel: FakeHost,
    ) -> (Result<usize, String>, Vec<&'static str>) {
        let mut counters = AttachedCounters::default();
        let outcome = (counters.attach(counter.bit(), &mut kernel))
            .map(|()| counters.untested().count())
            .map_err(|error| Failure::from_error(&error).code);
        (outcome, kernel.attached.into_iter().collect())
    }

    #[test]
    fn a_function_that_counts_nothing_or_cannot_be_attached_gives_way_to_the_next() {
        for unattachable in ["", "read_zero"] {
            let kernel = FakeHost {
                functions: "read_zero read_iter_zero vfs_read",
                used: &[("/dev/zero", "vfs_read")],
                unattachable,
                ..FakeHost::default()
            };
            assert_eq!(
                attach(ReadCounter::Zero, kernel),
                (Ok(0), vec!["read_iter_zero", "vfs_read"])
            );
        }
    }

    #[test]
    fn fips_mode_is_either_counted_or_an_error() {
        let fips = |functions| FakeHost {
            functions,
            used: &[
                ("/dev/random", "extrng_read"),
                ("/dev/urandom", "extrng_read"),
            ],
            ..FakeHost::default()
        };
        let (outcome, _) = attach(
            ReadCounter::Random,
            fips("extrng_read random_read urandom_read"),
        );
        assert_eq!(outcome, Ok(0));
        assert_eq!(
            attach(ReadCounter::Random, fips("random_read urandom_read")),
            (Err("host.not-counted".into()), vec![])
        );
    }

    #[test]
    fn an_inherited_cap_that_counts_nothing_is_a_problem_until_it_is_gone() {
        let (mut counters, random) = (AttachedCounters::default(), ReadCounter::Random.bit());
        let mut kernel = FakeHost {
            functions: "random_read urandom_read",
            used: &[("/dev/random", "unknown_read")],
            ..FakeHost::default()
        };
        counters.inherit(random, &mut kernel).unwrap();
        assert!(counters.attach(random, &mut kernel).is_err());
        assert_eq!(counters.untested().count(), 1);
        counters.release(random, &mut kernel).unwrap();
        assert_eq!(counters.untested().count(), 0);
    }

    #[test]
    fn a_missing_operation_is_an_error_and_an_untested_one_a_warning() {
        let kernel = |functions| FakeHost {
            functions,
            ..FakeHost::default()
        };
        assert_eq!(
            attach(ReadCounter::Sysctl, kernel("proc_sys_read")).0,
            Ok(1)
        );
        assert_eq!(
            attach(ReadCounter::ProcessMemory, kernel("mem_read environ_read")),
            (Err("host.kernel-too-old".into()), vec![])
        );
    }
}
