//! The guard's state at the moment of a scrape.

use guard_containers::workloads::Tally;
use guard_control::status::Leaker;
use guard_policy::model::Mode;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::ConstCounter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use super::Refusals;

#[derive(Default)]
pub struct Snapshot {
    /// How the hooks are attached, while they are.
    pub mechanism: Option<String>,
    /// A denial was proven, and policies are loaded.
    pub enforcing: bool,
    pub paused: bool,
    pub policy_generation: u64,
    pub policy_errors: u64,
    /// The policies in force, by name.
    pub policies: Vec<(String, Mode)>,
    pub workloads: Tally,
    pub tables: Vec<Table>,
    pub table_full: u64,
    pub holds: u64,
    pub missed_calls: u64,
    pub sources: Vec<(&'static str, bool)>,
    /// The findings that some output has missed.
    pub unwritten: u64,
    /// The codes of what is wrong with the guard.
    pub problems: Vec<String>,
    pub leakers: Vec<Leaker>,
}

pub struct Table {
    pub name: String,
    pub used: u64,
    pub capacity: u64,
}

impl Snapshot {
    /// The OpenMetrics text.
    pub fn render(&self, refusals: &Refusals) -> String {
        let mut registry = Registry::with_prefix("readguard");
        refusals.register(&mut registry, self.unwritten);
        let mechanism = self.mechanism.as_deref().unwrap_or("none");
        let tables = |value: fn(&Table) -> u64| {
            by(
                "table",
                self.tables.iter().map(|table| (&table.name, value(table))),
            )
        };
        for (name, help, family) in [
            (
                "enforcing",
                "1 once a denial is proven and policies are loaded",
                by("mechanism", [(mechanism, self.enforcing.into())]),
            ),
            (
                "policies",
                "Policies in force; only those in enforce mode refuse anything",
                by(
                    "mode",
                    [Mode::Enforce, Mode::Audit].map(|mode| (mode.name(), self.policies_in(mode))),
                ),
            ),
            (
                "source_up",
                "1 while a source of workloads or policies is followed",
                by(
                    "source",
                    self.sources.iter().map(|&(name, up)| (name, up.into())),
                ),
            ),
            (
                "problem",
                "1 for each thing that is wrong with the guard itself",
                by("code", self.problems.iter().map(|code| (code, 1))),
            ),
            (
                "table_used",
                "Entries in a kernel table",
                tables(|table| table.used),
            ),
            (
                "table_capacity",
                "Entries that a kernel table can hold",
                tables(|table| table.capacity),
            ),
        ] {
            registry.register(name, help, family);
        }
        registry.register(
            "selected_workloads",
            "Pods, containers and other runs that a policy guards or audits now",
            self.selected(),
        );
        registry.register(
            "leaker_slots",
            "Slots held by each run that has used up its share of a table",
            self.leakers(),
        );
        for (name, help, value) in [
            (
                "paused",
                "1 while nothing is refused because the guard is paused",
                self.paused.into(),
            ),
            (
                "policy_generation",
                "Rises each time that policies are switched",
                self.policy_generation,
            ),
            (
                "policy_errors",
                "Policies whose latest version is not in force",
                self.policy_errors,
            ),
            (
                "unguardable_workloads",
                "Running pods and containers that are selected but cannot be guarded",
                self.workloads.unguardable,
            ),
        ] {
            registry.register(name, help, ConstGauge::new(value.cast_signed()));
        }
        for (name, help, value) in [
            (
                "table_full",
                "Times that a kernel table had no room",
                self.table_full,
            ),
            (
                "holds",
                "Unknown containers that were held to baseline",
                self.holds,
            ),
            (
                "missed_calls",
                "Calls for which the kernel skipped a hook",
                self.missed_calls,
            ),
        ] {
            registry.register(name, help, ConstCounter::new(value));
        }
        let mut output = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut output, &registry);
        output
    }

    fn policies_in(&self, wanted: Mode) -> u64 {
        self.policies
            .iter()
            .filter(|(_, mode)| *mode == wanted)
            .count() as u64
    }

    fn leakers(&self) -> Family<[(&'static str, String); 3], Gauge> {
        let family = Family::<_, Gauge>::default();
        for leaker in &self.leakers {
            let labels = [
                ("table", leaker.table.name().to_owned()),
                ("run", leaker.run.clone()),
                (
                    "workload",
                    guard_text::printable(&leaker.workload).into_owned(),
                ),
            ];
            family
                .get_or_create(&labels)
                .set(leaker.slots.cast_signed());
        }
        family
    }

    fn selected(&self) -> Family<[(&'static str, String); 2], Gauge> {
        let family = Family::<_, Gauge>::default();
        for (name, mode) in &self.policies {
            let count = self.workloads.guarded.get(name).copied().unwrap_or(0);
            let labels = [("policy", name.clone()), ("mode", mode.name().to_owned())];
            family.get_or_create(&labels).set(count.cast_signed());
        }
        family
    }
}

fn by(
    label: &'static str,
    values: impl IntoIterator<Item = (impl Into<String>, u64)>,
) -> Family<[(&'static str, String); 1], Gauge> {
    let family = Family::<_, Gauge>::default();
    for (name, value) in values {
        family
            .get_or_create(&[(label, name.into())])
            .set(value.cast_signed());
    }
    family
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guard_with_no_hooks_says_so() {
        let text = Snapshot::default().render(&Refusals::default());
        assert!(text.contains("readguard_enforcing{mechanism=\"none\"} 0\n"));
        assert!(text.ends_with("# EOF\n"));
    }

    #[test]
    fn audit_does_not_look_like_enforcement() {
        let snapshot = Snapshot {
            policies: vec![("agents".into(), Mode::Audit)],
            ..Snapshot::default()
        };
        let text = snapshot.render(&Refusals::default());
        assert!(text.contains("readguard_policies{mode=\"enforce\"} 0\n"));
        assert!(
            text.contains("readguard_selected_workloads{policy=\"agents\",mode=\"audit\"} 0\n")
        );
    }

    #[test]
    fn the_manual_lists_every_metric() {
        let snapshot = Snapshot {
            policies: vec![("agents".into(), Mode::Enforce)],
            workloads: Tally {
                guarded: [("agents".into(), 2)].into(),
                unguardable: 1,
            },
            tables: vec![Table {
                name: "files".into(),
                used: 1,
                capacity: 8,
            }],
            sources: vec![("docker", true)],
            problems: vec!["persist.unpinned".into()],
            leakers: serde_json::from_str(
                r#"[{"run":"1","table":"files","slots":9,"workload":"a","uid":0}]"#,
            )
            .unwrap(),
            ..Snapshot::default()
        };
        let mut refusals = Refusals::default();
        refusals.count(&Default::default());
        let text = snapshot.render(&refusals);
        let mut served: Vec<_> = (text.lines().filter(|line| !line.starts_with('#')))
            .filter_map(|line| line.split(['{', ' ']).next())
            .collect();
        let mut listed: Vec<_> = (include_str!("../../../docs/metrics.md").lines())
            .filter(|line| line.starts_with("| `readguard_"))
            .filter_map(|line| line.split('`').nth(1))
            .collect();
        served.sort_unstable();
        served.dedup();
        listed.sort_unstable();
        assert_eq!(served, listed);
    }
}
