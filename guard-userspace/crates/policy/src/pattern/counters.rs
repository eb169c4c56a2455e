//! Which read counter a cap on a file needs. Each counter hooks one kernel read function, so
//! it counts only the files that are read through that function.

use std::sync::LazyLock;

use guard_common::{
    limits::usage::Kind,
    matcher::{identity::Device, read_counter::ReadCounter},
};
use guard_error::Failure;

use super::file::Pattern;
use crate::{caps, caps::Limits, devices};

/// The files that do not use the usual read function of `/proc` or `/sys`, each with its own
/// counter, or with `None` if it cannot be counted. The first match decides.
const EXCEPTIONS: [(&str, Option<ReadCounter>); 32] = [
    ("/proc/sys/**", Some(ReadCounter::Sysctl)),
    ("/proc/**/pagemap", Some(ReadCounter::Pagemap)),
    ("/proc/kpage*", Some(ReadCounter::PageFrames)),
    ("/proc/*/mem", Some(ReadCounter::ProcessMemory)),
    ("/proc/*/environ", Some(ReadCounter::ProcessMemory)),
    ("/proc/*/cmdline", Some(ReadCounter::ProcessMemory)),
    ("/proc/kcore", None),
    ("/proc/vmcore", None),
    ("/proc/kmsg", None),
    ("/proc/config.gz", None),
    ("/proc/profile", None),
    ("/proc/sysrq-trigger", None),
    ("/proc/bus/pci/*/*", None),
    ("/proc/fs/lockd/*", None),
    ("/proc/*/attr/**", None),
    ("/proc/*/net/rpc/*/channel", None),
    ("/proc/*/net/rpc/*/flush", None),
    ("/proc/**/auxv", None),
    ("/proc/**/clear_refs", None),
    ("/proc/**/coredump_filter", None),
    ("/proc/**/fail-nth", None),
    ("/proc/**/loginuid", None),
    ("/proc/**/make-it-fail", None),
    ("/proc/**/oom_adj", None),
    ("/proc/**/oom_score_adj", None),
    ("/proc/**/sessionid", None),
    ("/sys/kernel/tracing/**/trace_pipe", None),
    ("/sys/kernel/tracing/**/trace_pipe_raw", None),
    ("/sys/kernel/tracing/**/snapshot_raw", None),
    ("/sys/kernel/tracing/**", Some(ReadCounter::Tracing)),
    ("/sys/kernel/debug/**", None),
    ("/sys/kernel/security/**", None),
];

static EXCEPTION_PATTERNS: LazyLock<[(Pattern, Option<ReadCounter>); EXCEPTIONS.len()]> =
    LazyLock::new(|| EXCEPTIONS.map(|(files, counter)| (Pattern::fixed(files), counter)));

/// What counts the reads of the file at this conventional path, if anything.
pub fn read_counter_of(path: &[&[u8]]) -> Option<ReadCounter> {
    let mut exceptions = EXCEPTION_PATTERNS.iter();
    match (path, exceptions.find(|(it, _)| it.matches(path, false))) {
        (_, Some((_, counter))) => *counter,
        ([b"proc", ..], _) => Some(ReadCounter::Seq),
        ([b"sys", ..], _) => Some(ReadCounter::Kernfs),
        ([b"dev", name], _) => device_counter(devices::core_named(name)?.number(None)?),
        _ => None,
    }
}

fn device_counter(device: Device) -> Option<ReadCounter> {
    device.is_endless().then(|| match device.minor() {
        // `zero` and `full`.
        5 | 7 => ReadCounter::Zero,
        _ => ReadCounter::Random,
    })
}

impl Pattern {
    /// The read counters that a cap on it needs, one bit each. 0 if none can count its files.
    pub(crate) fn read_counters(&self) -> u64 {
        let bit = |counter: Option<ReadCounter>| counter.map_or(0, ReadCounter::bit);
        if self.is_device() {
            let numbers = self.core_devices().filter_map(|device| device.number(None));
            return numbers.fold(0, |all, device| all | bit(device_counter(device)));
        }
        let mut exceptions = EXCEPTION_PATTERNS.iter();
        if let Some((_, counter)) = exceptions.find(|(files, _)| files.covers(self)) {
            return bit(*counter);
        }
        if self.glob().is_under("sys") {
            return ReadCounter::Kernfs.bit();
        }
        EXCEPTION_PATTERNS
            .iter()
            .filter(|(files, counter)| counter.is_some() && files.overlaps(self))
            .fold(ReadCounter::Seq.bit(), |all, (_, counter)| {
                all | bit(*counter)
            })
    }

    /// Refuses a cap that could never trip on these files.
    pub fn check_limits(&self, limits: &Limits) -> Result<(), Failure> {
        const CODE: &str = "policy.unenforceable-limit";
        if self.read_counters() == 0 {
            return Err(Failure::new(
                CODE,
                format_args!("reads of `{self}` cannot be counted, so a cap might never trip"),
                "use `action: deny`",
            ));
        }
        let positional = [Kind::Sequential, Kind::Walked].into_iter();
        let mut keys = positional
            .filter(|&kind| limits.get(kind).is_some())
            .filter_map(caps::key);
        if let Some(key) = keys.next().filter(|_| self.is_device()) {
            return Err(Failure::new(
                CODE,
                format_args!("`{key}` follows a file position, and `{self}` has none"),
                "use `maxBytes` or `maxMemoryShare`",
            ));
        }
        Ok(())
    }
}
