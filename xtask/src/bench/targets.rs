//! The performance targets that the manual holds the figures to.

use super::figures::{FLOOR, FOOTPRINT, Figures};

type Names = &'static [&'static str];

/// A set-up, and the set-up that its figure is divided by.
type Ratios = &'static [(&'static str, &'static str)];

/// A label, the ratios and measures that it covers, and the most that any of them may be.
/// A target with no ratios is for a figure of the footprint.
type BenchTarget = (&'static str, Ratios, Names, f64);

const BY_LSM: Ratios = &[("unselected", FLOOR), ("tag", FLOOR), ("cgroup", FLOOR)];
const FALLBACK: (&str, &str) = ("fallback", FLOOR);
const ANYONE: Ratios = &[BY_LSM[0], BY_LSM[1], BY_LSM[2], FALLBACK];
const ORDINARY: Names = &["read", "write", "open", "pipe", "fork"];
const CALLS: Names = &[
    "read", "write", "open", "pipe", "proc", "sys", "null", "terminal", "zero", "bulk", "capped",
    "fork", "exec",
];

#[rustfmt::skip]
pub const TARGETS: [BenchTarget; 15] = [
    ("Ordinary read, write, open, pipe and fork", BY_LSM, ORDINARY, 1.02),
    ("The same under `fmod_ret`", &[FALLBACK], ORDINARY, 1.02),
    ("A file of `/proc` or `/sys` that no rule names", ANYONE, &["proc", "sys"], 1.03),
    ("`/dev/null` and terminals", ANYONE, &["null", "terminal"], 1.15),
    ("A small read of a capped device, not selected", &[("unselected", FLOOR)], &["zero"], 1.6),
    ("A small read of a capped device, selected", &[("tag", FLOOR), ("cgroup", FLOOR), FALLBACK], &["zero"], 2.5),
    ("Real work", ANYONE, &["rg", "git", "cc", "ps"], 1.01),
    ("Opens, against AppArmor", &[("tag", "apparmor"), ("cgroup", "apparmor")], &["open", "proc", "sys", "rg"], 1.0),
    ("Each call with 256 policies, against 1", &[("unselected-policies", "unselected"), ("tag-policies", "tag")], CALLS, 1.05),
    ("Each call with 10,000 tagged processes, against 1", &[("unselected-crowd", "unselected"), ("tag-crowd", "tag")], CALLS, 1.05),
    ("A stand-alone eBPF `exec -- true`, in the guest's seconds", &[], &["standalone"], 0.5),
    ("The same, straight after another", &[], &["standalone-again"], 0.5),
    ("Idle guard: resident MiB", &[], &["resident"], 8.0),
    ("Idle guard: MiB of kernel memory", &[], &["kernel"], 5.0),
    ("Idle guard: wake-ups in ten minutes", &[], &["wakeups"], 0.0),
];

/// The worst figure that a target covers, or `None` unless all were measured.
pub fn worst(figures: &Figures, ratios: Ratios, measures: Names) -> Option<f64> {
    if ratios.is_empty() {
        return figures.get(FOOTPRINT, measures[0]);
    }
    let mut worst: f64 = 0.0;
    for (setup, base) in ratios {
        for measure in measures {
            worst = worst.max(figures.ratio(setup, base, measure)?);
        }
    }
    Some(worst)
}
