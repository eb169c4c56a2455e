//! Where a pattern's files live, and whether their reads can be counted.

use std::sync::LazyLock;

use guard_common::{
    limits::verdict::Kind,
    matcher::identity::{Device, Meter, Root},
};

use super::{Glob, Pattern, PatternError};
use crate::{caps, devices, model::Limits};

/// The files that are not counted as the rest of `/proc` or `/sys` is, each
/// with its own meter or with none. The first match decides.
const FAMILIES: [(&str, Option<Meter>); 32] = [
    ("/proc/sys/**", Some(Meter::Sysctl)),
    ("/proc/**/pagemap", Some(Meter::Pagemap)),
    ("/proc/kpage*", Some(Meter::PageFrames)),
    ("/proc/*/mem", Some(Meter::ProcessMemory)),
    ("/proc/*/environ", Some(Meter::ProcessMemory)),
    ("/proc/*/cmdline", Some(Meter::ProcessMemory)),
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
    ("/sys/kernel/tracing/**", Some(Meter::Tracing)),
    ("/sys/kernel/debug/**", None),
    ("/sys/kernel/security/**", None),
];

static FAMILY_PATTERNS: LazyLock<[(Pattern, Option<Meter>); FAMILIES.len()]> =
    LazyLock::new(|| FAMILIES.map(|(files, meter)| (Pattern::fixed(files), meter)));

/// Everything beneath each root's mount point.
static TREES: LazyLock<Vec<(Root, Glob)>> = LazyLock::new(|| {
    let roots = Root::ALL.into_iter().filter(|root| *root != Root::Cgroup);
    let tree = |root: Root| (root, Glob::fixed(&format!("{}/**", root.mount_point())));
    roots.map(tree).collect()
});

/// What counts the reads of the file at this conventional path, if anything.
pub fn meter_of(path: &[&[u8]]) -> Option<Meter> {
    let mut families = FAMILY_PATTERNS.iter();
    match (path, families.find(|(it, _)| it.matches(path, false))) {
        (_, Some((_, meter))) => *meter,
        ([b"proc", ..], _) => Some(Meter::Seq),
        ([b"sys", ..], _) => Some(Meter::Kernfs),
        ([b"dev", name], _) => device_meter(devices::core_named(name)?.number(None)?),
        _ => None,
    }
}

fn device_meter(device: Device) -> Option<Meter> {
    device.is_endless().then(|| match device.minor() {
        5 | 7 => Meter::Zero,
        _ => Meter::Random,
    })
}

impl Pattern {
    fn fixed(text: &str) -> Self {
        Self {
            written: text.into(),
            glob: Glob::fixed(text),
            own_only: false,
            core_only: false,
        }
    }

    /// The filesystems on which it may match a file.
    pub fn roots(&self) -> impl Iterator<Item = Root> {
        // What lies wholly inside one mount is not on the filesystems above it.
        let depth = |tree: &Glob| tree.names().len();
        let enclosing = TREES.iter().filter(|(_, tree)| tree.covers(&self.glob));
        let innermost = enclosing.map(|(_, tree)| depth(tree)).max().unwrap_or(0);
        TREES
            .iter()
            .filter(move |(_, tree)| depth(tree) >= innermost && tree.overlaps(&self.glob))
            .map(|(root, _)| *root)
    }

    /// The bits of the meters that a cap on it needs; 0 when none can count it.
    pub fn meters(&self) -> u64 {
        let bit = |meter: Option<Meter>| meter.map_or(0, Meter::bit);
        if self.is_device() {
            let numbers = self.core_devices().filter_map(|device| device.number(None));
            return numbers.fold(0, |all, device| all | bit(device_meter(device)));
        }
        let mut families = FAMILY_PATTERNS.iter();
        if let Some((_, meter)) = families.find(|(family, _)| family.covers(self)) {
            return bit(*meter);
        }
        if self.glob.is_under("sys") {
            return Meter::Kernfs.bit();
        }
        FAMILY_PATTERNS
            .iter()
            .filter(|(family, meter)| meter.is_some() && family.overlaps(self))
            .fold(Meter::Seq.bit(), |all, (_, meter)| all | bit(*meter))
    }

    /// Refuses a cap that could never trip on these files.
    pub fn check_limits(&self, limits: &Limits) -> Result<(), PatternError> {
        const CODE: &str = "policy.unenforceable-limit";
        if self.meters() == 0 {
            return Err(PatternError::new(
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
            return Err(PatternError::new(
                CODE,
                format_args!("`{key}` follows a file position, and `{self}` has none"),
                "use `maxBytes` or `maxMemoryShare`",
            ));
        }
        Ok(())
    }
}
