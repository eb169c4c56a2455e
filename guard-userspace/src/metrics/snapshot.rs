//! Renders the guard's state at the moment of a scrape as OpenMetrics.

use guard_containers::workloads::WorkloadCounts;
use guard_control::status::{GuardCounters, Leaker, TableUse};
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

use super::refusals::Refusals;

#[derive(Default)]
pub struct Snapshot {
    /// How the LSM hooks are attached, if they are.
    pub mechanism: Option<String>,
    /// The self-test passes, and policies are loaded.
    pub enforcing: bool,
    pub paused: bool,
    pub policy_generation: u64,
    pub policy_errors: u64,
    /// The policies in force, by name.
    pub policies: Vec<(String, Mode)>,
    pub workloads: WorkloadCounts,
    pub tables: Vec<(String, TableUse)>,
    pub counters: GuardCounters,
    pub sources: Vec<(&'static str, bool)>,
    /// The number of refusals that the worst output has failed to write.
    pub unwritten: u64,
    /// The codes of what is wrong with the guard.
    pub problems: Vec<String>,
    pub leakers: Vec<Leaker>,
}

impl Snapshot {
    pub fn render(&self, refusals: &Refusals) -> String {
        let mut registry = Registry::with_prefix("readguard");
        refusals.register(&mut registry, self.unwritten);
        self.register_labelled(&mut registry);
        self.register_unlabelled(&mut registry);
        let mut output = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut output, &registry);
        output
    }

    fn register_labelled(&self, registry: &mut Registry) {
        let help = "1 once a denial is proven and policies are loaded";
        let mechanism = self.mechanism.as_deref().unwrap_or("none");
        let series = [([mechanism], self.enforcing.into())];
        registry.register("enforcing", help, gauges(["mechanism"], series));

        let help = "Policies in force; only those in enforce mode refuse anything";
        let count = |mode| self.policies.iter().filter(|it| it.1 == mode).count() as u64;
        let series = [Mode::Enforce, Mode::Audit].map(|mode| ([mode.name()], count(mode)));
        registry.register("policies", help, gauges(["mode"], series));

        let help = "1 while a source of workloads or policies is followed";
        let series = self.sources.iter().map(|&(name, up)| ([name], up.into()));
        registry.register("source_up", help, gauges(["source"], series));

        let help = "1 for each thing that is wrong with the guard itself";
        let series = self.problems.iter().map(|code| ([code], 1));
        registry.register("problem", help, gauges(["code"], series));

        let help = "Entries in a kernel table";
        let series = (self.tables.iter()).map(|(name, table)| ([name], table.used as u64));
        registry.register("table_used", help, gauges(["table"], series));

        let help = "Entries that a kernel table can hold";
        let series = (self.tables.iter()).map(|(name, table)| ([name], table.capacity.into()));
        registry.register("table_capacity", help, gauges(["table"], series));

        let help = "Pods, containers and other runs that a policy guards or audits now";
        let series = self.policies.iter().map(|(name, mode)| {
            let count = self.workloads.guarded.get(name).copied().unwrap_or(0);
            ([name.as_str(), mode.name()], count)
        });
        let family = gauges(["policy", "mode"], series);
        registry.register("selected_workloads", help, family);

        let help = "Slots held by each run that has used up its share of a table";
        let series = self.leakers.iter().map(|leaker| {
            let (table, workload) = (leaker.table.name(), guard_text::printable(&leaker.workload));
            ([table.into(), (&leaker.run).into(), workload], leaker.slots)
        });
        let family = gauges(["table", "run", "workload"], series);
        registry.register("leaker_slots", help, family);
    }

    fn register_unlabelled(&self, registry: &mut Registry) {
        let mut gauge = |name: &str, help: &str, value: u64| {
            registry.register(name, help, ConstGauge::new(value.cast_signed()));
        };
        let help = "1 while nothing is refused because the guard is paused";
        gauge("paused", help, self.paused.into());
        let help = "Rises each time that policies are switched";
        gauge("policy_generation", help, self.policy_generation);
        let help = "Policies whose latest version is not in force";
        gauge("policy_errors", help, self.policy_errors);
        let help = "Running pods and containers that are selected but cannot be guarded";
        gauge("unguardable_workloads", help, self.workloads.unguardable);

        let mut counter = |name: &str, help: &str, value: u64| {
            registry.register(name, help, ConstCounter::new(value));
        };
        let help = "Times that a kernel table had no room";
        counter("table_full", help, self.counters.table_full);
        let help = "Unknown containers that were held to baseline";
        counter("holds", help, self.counters.holds);
        let help = "Calls for which the kernel skipped a hook";
        counter("missed_calls", help, self.counters.missed_calls);
    }
}

/// A family of gauges with these labels. Each series gives the labels' values, and its own.
fn gauges<const N: usize>(
    labels: [&'static str; N],
    series: impl IntoIterator<Item = ([impl Into<String>; N], u64)>,
) -> Family<Vec<(&'static str, String)>, Gauge> {
    let family = Family::<_, Gauge>::default();
    for (values, value) in series {
        let key: Vec<_> = labels.into_iter().zip(values.map(Into::into)).collect();
        family.get_or_create(&key).set(value.cast_signed());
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
            workloads: WorkloadCounts {
                guarded: [("agents".into(), 2)].into(),
                unguardable: 1,
            },
            tables: vec![(
                "files".into(),
                TableUse {
                    used: 1,
                    capacity: 8,
                },
            )],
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
        let mut listed: Vec<_> = (include_str!("../../../docs/reference/metrics.md").lines())
            .filter(|line| line.starts_with("| `readguard_"))
            .filter_map(|line| line.split('`').nth(1))
            .collect();
        served.sort_unstable();
        served.dedup();
        listed.sort_unstable();
        assert_eq!(served, listed);
    }
}
