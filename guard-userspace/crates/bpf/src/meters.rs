//! Keeps a counter on each operation that a cap relies on, and trusts none that it has not seen count.

use std::{collections::HashMap, path::Path};

use anyhow::Result;
use guard_common::matcher::identity::Meter;
use guard_error::{Blame, Failure};

use crate::{
    counters,
    counters::{Counter, Need, Operation, Sample},
    host,
};

const NOT_COUNTED: &str = "host.not-counted";

/// What a counter made of a sample.
pub enum Count {
    Exact,
    Wrong {
        delivered: u64,
        counted: u64,
    },
    /// The guard cannot read the sample, for this reason.
    Untried(String),
}

/// Attaches and tries counters.
pub trait Bench {
    fn candidates(&self, counters: &'static [Counter]) -> Vec<(&'static Counter, u32)>;
    fn attach(&mut self, counter: &'static Counter, function: u32) -> Result<()>;
    fn detach(&mut self, counter: &'static Counter) -> Result<()>;
    fn count(&mut self, sample: Sample) -> Result<Count>;
}

#[derive(Default)]
pub struct Meters {
    /// The bits of those whose counters are all attached.
    provided: u64,
    unproven: HashMap<Meter, Failure>,
    /// Those that an earlier guard's policies rely on in vain.
    uncounted: HashMap<Meter, Failure>,
}

impl Meters {
    /// Attaches the counters of each of these meters that lacks them.
    pub fn provide(&mut self, meters: u64, bench: &mut impl Bench) -> Result<()> {
        let missing = meters & !self.provided;
        for meter in (Meter::ALL.into_iter()).filter(|meter| missing & meter.bit() != 0) {
            let attached = counters::operations_of(meter.bit())
                .try_for_each(|operation| self.cover(operation, bench));
            if attached.is_err() {
                self.detach(meter.bit(), bench)?;
                return attached;
            }
            self.uncounted.remove(&meter);
            self.provided |= meter.bit();
        }
        Ok(())
    }

    /// Like [`provide`](Self::provide), but goes on past a counter that sees nothing. The earlier
    /// guard's saw no more, and its policies can be mended only once this one has started.
    pub fn inherit(&mut self, meters: u64, bench: &mut impl Bench) -> Result<()> {
        for meter in (Meter::ALL.into_iter()).filter(|meter| meters & meter.bit() != 0) {
            match self
                .provide(meter.bit(), bench)
                .map_err(|error| Failure::from_error(&error))
            {
                Err(failure) if failure.code == NOT_COUNTED => {
                    tracing::error!("{}", failure.one_line());
                    self.uncounted.insert(meter, failure);
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    pub fn withdraw(&mut self, meters: u64, bench: &mut impl Bench) -> Result<()> {
        self.uncounted.retain(|meter, _| meters & meter.bit() == 0);
        self.detach(meters, bench)
    }

    fn detach(&mut self, meters: u64, bench: &mut impl Bench) -> Result<()> {
        self.provided &= !meters;
        self.unproven.retain(|meter, _| meters & meter.bit() == 0);
        (counters::operations_of(meters).flat_map(|operation| operation.counters))
            .try_for_each(|counter| bench.detach(counter))
    }

    /// Why some of the caps in force may not be counted.
    pub fn unproven(&self) -> impl Iterator<Item = &Failure> {
        self.unproven.values().chain(self.uncounted.values())
    }

    fn cover(&mut self, operation: &Operation, bench: &mut impl Bench) -> Result<()> {
        let candidates = bench.candidates(operation.counters);
        let sample = match operation.need {
            Need::IfOffered => {
                // Where it is in use, a later sample shows whether this has worked.
                let _ =
                    (candidates.into_iter()).any(|(counter, id)| bench.attach(counter, id).is_ok());
                return Ok(());
            }
            Need::IfExists(sample) if candidates.is_empty() && !Path::new(sample.path).exists() => {
                return Ok(());
            }
            Need::IfExists(sample) | Need::Always(sample) => sample,
        };
        let mut obstacle = host::missing_function(operation.counters[0].function);
        for (counter, id) in candidates {
            obstacle = match bench.attach(counter, id).and_then(|()| bench.count(sample)) {
                Ok(Count::Exact) => return Ok(()),
                Ok(Count::Untried(reason)) => {
                    let doubt = unproven(sample, &reason);
                    tracing::warn!("{}", doubt.one_line());
                    self.unproven.insert(operation.meter, doubt);
                    return Ok(());
                }
                Ok(Count::Wrong { delivered, counted }) => {
                    miscounted(counter, sample, delivered, counted)
                }
                Err(error) => match Failure::from_error(&error) {
                    failure if failure.blame() == Blame::Host => failure,
                    _ => return Err(error),
                },
            };
            bench.detach(counter)?;
        }
        obstacle.cause = format!(
            "reads of {} cannot be counted: {}",
            sample.path, obstacle.cause
        );
        Err(obstacle.into())
    }
}

fn miscounted(counter: &Counter, sample: Sample, delivered: u64, counted: u64) -> Failure {
    Failure::new(
        NOT_COUNTED,
        format_args!(
            "a hook on `{}` saw {counted} of {delivered} bytes",
            counter.function
        ),
        format_args!(
            "on this kernel, use `deny` or `allow` for files like {}, or a newer readguard",
            sample.path
        ),
    )
}

fn unproven(sample: Sample, reason: &str) -> Failure {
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
    struct Kernel {
        functions: &'static str,
        used: &'static [(&'static str, &'static str)],
        unattachable: &'static str,
        attached: BTreeSet<&'static str>,
    }

    impl Bench for Kernel {
        fn candidates(&self, counters: &'static [Counter]) -> Vec<(&'static Counter, u32)> {
            let is_known =
                |it: &&Counter| self.functions.split(' ').any(|name| name == it.function);
            counters.iter().filter(is_known).map(|it| (it, 1)).collect()
        }

        fn attach(&mut self, counter: &'static Counter, _: u32) -> Result<()> {
            if counter.function == self.unattachable {
                return Err(host::attach_failure(
                    counter.function,
                    &std::io::ErrorKind::NotFound.into(),
                )
                .into());
            }
            self.attached.insert(counter.function);
            Ok(())
        }

        fn detach(&mut self, counter: &'static Counter) -> Result<()> {
            self.attached.remove(counter.function);
            Ok(())
        }

        fn count(&mut self, sample: Sample) -> Result<Count> {
            let mut ways = self
                .used
                .iter()
                .filter(|(path, _)| *path == sample.path)
                .peekable();
            Ok(if ways.peek().is_none() {
                Count::Untried("it is hidden".into())
            } else if ways.any(|(_, function)| self.attached.contains(function)) {
                Count::Exact
            } else {
                Count::Wrong {
                    delivered: 8,
                    counted: 0,
                }
            })
        }
    }

    fn provide(meter: Meter, mut kernel: Kernel) -> (Result<usize, String>, Vec<&'static str>) {
        let mut meters = Meters::default();
        let outcome = (meters.provide(meter.bit(), &mut kernel))
            .map(|()| meters.unproven().count())
            .map_err(|error| Failure::from_error(&error).code);
        (outcome, kernel.attached.into_iter().collect())
    }

    #[test]
    fn a_namesake_or_a_renamed_function_gives_way_to_the_next_counter() {
        for unattachable in ["", "read_zero"] {
            let kernel = Kernel {
                functions: "read_zero read_iter_zero vfs_read",
                used: &[("/dev/zero", "vfs_read")],
                unattachable,
                ..Kernel::default()
            };
            assert_eq!(
                provide(Meter::Zero, kernel),
                (Ok(0), vec!["read_iter_zero", "vfs_read"])
            );
        }
    }

    #[test]
    fn fips_mode_is_counted_or_refused_but_never_believed() {
        let fips = |functions| Kernel {
            functions,
            used: &[
                ("/dev/random", "extrng_read"),
                ("/dev/urandom", "extrng_read"),
            ],
            ..Kernel::default()
        };
        let (outcome, _) = provide(Meter::Random, fips("extrng_read random_read urandom_read"));
        assert_eq!(outcome, Ok(0));
        assert_eq!(
            provide(Meter::Random, fips("random_read urandom_read")),
            (Err("host.not-counted".into()), vec![])
        );
    }

    #[test]
    fn an_inherited_cap_that_counts_nothing_is_a_problem_until_it_is_gone() {
        let (mut meters, random) = (Meters::default(), Meter::Random.bit());
        let mut kernel = Kernel {
            functions: "random_read urandom_read",
            used: &[("/dev/random", "unknown_read")],
            ..Kernel::default()
        };
        meters.inherit(random, &mut kernel).unwrap();
        assert!(meters.provide(random, &mut kernel).is_err());
        assert_eq!(meters.unproven().count(), 1);
        meters.withdraw(random, &mut kernel).unwrap();
        assert_eq!(meters.unproven().count(), 0);
    }

    #[test]
    fn a_missing_operation_is_refused_and_an_untried_one_is_owned_up_to() {
        let kernel = |functions| Kernel {
            functions,
            ..Kernel::default()
        };
        assert_eq!(provide(Meter::Sysctl, kernel("proc_sys_read")).0, Ok(1));
        assert_eq!(
            provide(Meter::ProcessMemory, kernel("mem_read environ_read")),
            (Err("host.kernel-too-old".into()), vec![])
        );
    }
}
