//! What was measured, and how it compares with what is recorded.

use std::{collections::BTreeMap, fs};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::workspace;

const RECORD: &str = "xtask/src/bench/recorded.json";
/// The set-up with empty eBPF programs on the same LSM hooks: the least that a guard can cost.
pub const FLOOR: &str = "floor";
/// The set-up for an idle guard's memory and start-up time, which has measures of its own.
pub const FOOTPRINT: &str = "footprint";

/// Each set-up's name, and its heading in a table.
pub const SETUPS: [(&str, &str); 14] = [
    ("bare", "No guard"),
    (FLOOR, "Floor"),
    ("unselected", "Not selected"),
    ("tag", "By tag"),
    ("cgroup", "By cgroup"),
    ("fallback", "`fmod_ret`"),
    ("apparmor", "AppArmor"),
    ("landlock", "Landlock"),
    ("seccomp", "seccomp"),
    ("unselected-policies", "256 policies, not selected"),
    ("tag-policies", "256 policies, by tag"),
    ("unselected-crowd", "10,000 tagged, not selected"),
    ("tag-crowd", "10,000 tagged, by tag"),
    (FOOTPRINT, "Footprint"),
];

pub const MEASURES: [(&str, &str); 17] = [
    ("read", "Read 1 byte of a file"),
    ("write", "Write 1 byte of a file"),
    ("open", "Open and close a file"),
    ("pipe", "Write and read a pipe"),
    ("proc", "Open, read and close `/proc/self/stat`"),
    ("sys", "The same for a file of `/sys`"),
    ("null", "Read `/dev/null`"),
    ("terminal", "Poll a terminal"),
    ("zero", "Read 32 bytes of `/dev/zero`"),
    ("bulk", "Read 8 KiB of `/dev/zero`"),
    ("capped", "Open, read and close `/dev/urandom`"),
    ("fork", "Fork, exit and wait"),
    ("exec", "Run `true`"),
    ("rg", "`rg` over 5,000 files"),
    ("git", "`git status` of them"),
    ("cc", "`cc -O2 -c`"),
    ("ps", "`ps aux`"),
];

/// How much worse a figure may be before it counts.
const CALL_TOLERANCE: f64 = 1.015;
/// What a new process costs depends on the state of the kernel's allocators.
const PROCESS_TOLERANCE: f64 = 1.03;
const STARTS_A_PROCESS: [&str; 6] = ["fork", "exec", "rg", "git", "cc", "ps"];
/// Waits end on the kernel's ticks, and memory comes in batches.
const FOOTPRINT_TOLERANCE: f64 = 1.1;

/// By set-up, and then by measure.
#[derive(Default, Deserialize, Serialize)]
pub struct Figures(BTreeMap<String, BTreeMap<String, f64>>);

#[derive(Deserialize)]
struct FigureLine {
    setup: String,
    measure: String,
    value: f64,
}

impl Figures {
    /// Parses the output of the `bench` program, and keeps the median of any repeated figure.
    pub fn from_lines(lines: &[u8]) -> Result<Self> {
        let mut repeats: BTreeMap<_, Vec<f64>> = BTreeMap::new();
        for line in serde_json::Deserializer::from_slice(lines).into_iter() {
            let line: FigureLine = line?;
            let values = repeats.entry((line.setup, line.measure)).or_default();
            values.push((line.value * 1000.0).round() / 1000.0);
        }
        let mut figures = Self::default();
        for ((setup, measure), mut values) in repeats {
            values.sort_by(f64::total_cmp);
            let of_setup = figures.0.entry(setup).or_default();
            of_setup.insert(measure, values[values.len() / 2]);
        }
        Ok(figures)
    }

    pub fn recorded() -> Result<Self> {
        let text = workspace::read(RECORD).context("no figures are recorded: use --record")?;
        Ok(serde_json::from_str(&text)?)
    }

    pub fn record(&self) -> Result<()> {
        let text = serde_json::to_string_pretty(self)? + "\n";
        Ok(fs::write(workspace::root().join(RECORD), text)?)
    }

    pub fn has(&self, setup: &str) -> bool {
        self.0.contains_key(setup)
    }

    pub fn get(&self, setup: &str, measure: &str) -> Option<f64> {
        self.0.get(setup)?.get(measure).copied()
    }

    pub fn ratio(&self, setup: &str, base: &str, measure: &str) -> Option<f64> {
        Some(self.get(setup, measure)? / self.get(base, measure)?)
    }

    /// Describes each of readguard's figures that has got worse.
    pub fn worse_than(&self, recorded: &Self) -> Result<Vec<String>> {
        let (mut worse, mut compared) = (Vec::new(), 0);
        for (setup, measures) in &self.0 {
            if matches!(setup.as_str(), "bare" | FLOOR | "apparmor" | "landlock") {
                continue;
            }
            for measure in measures.keys() {
                let (base, tolerance) = if setup == FOOTPRINT {
                    (None, FOOTPRINT_TOLERANCE)
                } else if STARTS_A_PROCESS.contains(&measure.as_str()) {
                    (Some(FLOOR), PROCESS_TOLERANCE)
                } else {
                    (Some(FLOOR), CALL_TOLERANCE)
                };
                let of = |figures: &Self| match base {
                    Some(base) => figures.ratio(setup, base, measure),
                    None => figures.get(setup, measure),
                };
                let (now, before) = of(self).zip(of(recorded)).with_context(|| {
                    format!("{measure} under {setup} needs both a record and the floor")
                })?;
                compared += 1;
                if now > before * tolerance {
                    worse.push(format!(
                        "{measure} under {setup}: {now:.3}, from {before:.3}"
                    ));
                }
            }
        }
        ensure!(compared > 0, "none of readguard's figures was measured");
        Ok(worse)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn figures(floor: f64, tag: f64, wakeups: f64) -> Figures {
        let all = json!({
            "floor": { "read": floor },
            "tag": { "read": tag },
            "footprint": { "wakeups": wakeups },
        });
        serde_json::from_value(all).unwrap()
    }

    #[test]
    fn only_a_worse_ratio_fails_the_check() {
        let worse = |now: Figures| now.worse_than(&figures(100.0, 110.0, 0.0)).unwrap();
        assert!(worse(figures(200.0, 221.0, 0.0)).is_empty());
        assert_eq!(
            worse(figures(100.0, 113.0, 0.0)),
            ["read under tag: 1.130, from 1.100"]
        );
        assert_eq!(worse(figures(100.0, 105.0, 1.0)).len(), 1);
    }

    #[test]
    fn a_check_with_nothing_to_compare_fails() {
        let line = br#"{"setup": "tag", "measure": "read", "value": 1}"#;
        for now in [Figures::default(), Figures::from_lines(line).unwrap()] {
            assert!(now.worse_than(&figures(1.0, 1.0, 0.0)).is_err());
        }
    }
}
