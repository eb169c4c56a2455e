//! Tests the registry against a fake kernel table.

use proptest::prelude::*;

use super::*;
use crate::workloads::{
    fixtures::*,
    model::{TAG_LABEL, WorkloadKind},
};

const AGENT: [(&str, &str); 1] = [(TAG_LABEL, "agent")];
const BY_TAG: &str = "workloads: [tag: agent]";

/// A registry, and a stand-in for the kernel's table.
struct RegistryFixture {
    registry: WorkloadRegistry,
    table: HashMap<u64, Selection>,
    capacity: usize,
    now: Instant,
}

impl RegistryFixture {
    fn new(registry: WorkloadRegistry, specs: &[&str]) -> Self {
        let mut host = Self {
            registry,
            table: HashMap::new(),
            capacity: usize::MAX,
            now: Instant::now(),
        };
        host.load(specs);
        host
    }

    fn load(&mut self, specs: &[&str]) {
        let apply = |selections: &[(u64, Selection)]| {
            self.table = selections.iter().copied().collect();
            Ok::<(), ()>(())
        };
        self.registry
            .set_selectors(selectors(specs), apply)
            .unwrap();
    }

    fn flush(&mut self) {
        self.registry.flush(|key, selection| match selection {
            Some(_) if self.table.len() == self.capacity => false,
            Some(selection) => {
                self.table.insert(key, selection);
                true
            }
            None => self.table.remove(&key).is_some(),
        });
    }

    fn policies_of(&mut self, workload: &Workload) -> Option<Vec<u32>> {
        self.flush();
        let mut selection = *self.table.get(&workload.key().unwrap())?;
        selection.include.remove_all(&selection.exclude);
        Some(selection.include.iter().collect())
    }
}

fn mirror(number: u32, hash: &str, labels: &[(&str, &str)]) -> Workload {
    let mut mirror = pod(number, "kube-system", labels);
    if let WorkloadKind::Pod(pod) = &mut mirror.kind {
        pod.config_hash = Some(hash.into());
    }
    mirror
}

#[test]
fn labels_on_a_pod_or_its_namespace_take_effect_live() {
    let mut host = RegistryFixture::new(
        WorkloadRegistry::default(),
        &[BY_TAG, "workloads: [tag: ci]"],
    );
    let plain = pod(1, "agents", &[]);
    host.registry.insert(plain.clone());
    assert_eq!(host.policies_of(&plain), None);
    host.registry.insert(pod(1, "agents", &AGENT));
    assert_eq!(host.policies_of(&plain), Some(vec![1]));
    (host.registry).set_namespace_tags([("agents".into(), "ci".into())].into());
    assert_eq!(host.policies_of(&plain), Some(vec![1, 2]));
    host.registry.insert(plain.clone());
    host.registry.set_namespace_tags(BTreeMap::new());
    assert_eq!(host.policies_of(&plain), None);
}

#[test]
fn an_exclusion_is_written_even_where_nothing_here_includes() {
    let spec = "workloads: [executable: rg-test], exclude: [pod: {namespaces: [profiling]}]";
    let mut host = RegistryFixture::new(WorkloadRegistry::default(), &[spec]);
    let profiler = pod(1, "profiling", &[]);
    host.registry.insert(profiler.clone());
    host.flush();
    assert!(host.table[&profiler.key().unwrap()].exclude.contains(1));
}

#[test]
fn the_guard_never_selects_itself() {
    let mut host = RegistryFixture::new(WorkloadRegistry::new(Some(uid(1)), false), &[BY_TAG]);
    let own = pod(1, "readguard", &AGENT);
    host.registry.insert(own.clone());
    assert_eq!(host.policies_of(&own), Some(vec![]));
    assert!(host.table[&own.key().unwrap()].exclude.iter().eq([1]));
}

#[test]
fn a_hold_is_lifted_by_an_empty_selection() {
    let mut host = RegistryFixture::new(WorkloadRegistry::new(None, true), &[BY_TAG]);
    let plain = container(1, &[]);
    host.registry.insert(plain.clone());
    assert_eq!(host.policies_of(&plain), Some(vec![]));
}

#[test]
fn a_deleted_pod_stays_selected_while_its_cgroup_lives() {
    let mut host = RegistryFixture::new(WorkloadRegistry::default(), &[BY_TAG]);
    let agent = pod(1, "agents", &AGENT);
    host.registry.insert(agent.clone());
    host.registry.mark_deleted(&agent, host.now);
    host.registry.sweep(|_| false, host.now);
    host.registry.sweep(|_| true, host.now + GRACE * 100);
    host.load(&["workloads: [tag: ci]", BY_TAG]);
    assert_eq!(host.policies_of(&agent), Some(vec![2]));
    host.registry.sweep(|_| false, host.now + GRACE);
    assert_eq!(host.policies_of(&agent), None);
    assert!(!host.registry.needs_sweep());
}

#[test]
fn a_list_deletes_only_its_own_sources_workloads() {
    let mut host = RegistryFixture::new(WorkloadRegistry::default(), &[BY_TAG]);
    let (pod, container) = (pod(1, "agents", &AGENT), container(2, &AGENT));
    host.registry.insert(pod.clone());
    host.registry.insert(container.clone());
    host.registry
        .replace(WorkloadSource::Docker, vec![], host.now);
    host.registry.sweep(|_| false, host.now + GRACE);
    assert_eq!(host.policies_of(&pod), Some(vec![1]));
    assert_eq!(host.policies_of(&container), None);
}

#[test]
fn a_static_pod_outlives_its_mirror() {
    let mut host = RegistryFixture::new(WorkloadRegistry::default(), &[BY_TAG]);
    let hash = "5d41402abc4b2a76b9719d911017c592";
    let (old, mut new) = (mirror(1, hash, &AGENT), mirror(2, hash, &AGENT));
    new.name.clone_from(&old.name);
    host.registry.insert(old.clone());
    host.registry.insert(new.clone());
    host.registry.mark_deleted(&old, host.now);
    host.registry.sweep(|_| false, host.now + GRACE);
    assert_eq!(host.policies_of(&new), Some(vec![1]));
}

#[test]
fn a_config_hash_cannot_displace_another_pod() {
    let mut host = RegistryFixture::new(WorkloadRegistry::default(), &[BY_TAG]);
    let hash = "5d41402abc4b2a76b9719d911017c592";
    for agent in [
        pod(1, "agents", &AGENT),
        mirror(2, hash, &AGENT),
        container(3, &AGENT),
    ] {
        host.registry.insert(agent.clone());
        host.registry
            .insert(mirror(4, agent.config_hash().unwrap_or(&agent.id), &[]));
        assert_eq!(host.policies_of(&agent), Some(vec![1]));
    }
}

#[test]
fn a_pod_that_does_not_fit_is_reported_and_gets_the_next_free_slot() {
    let mut host = RegistryFixture::new(WorkloadRegistry::default(), &[BY_TAG]);
    host.capacity = 1;
    let (first, second) = (pod(1, "agents", &AGENT), pod(2, "agents", &AGENT));
    host.registry.insert(first.clone());
    host.flush();
    host.registry.insert(second.clone());
    assert_eq!(host.policies_of(&second), None);
    assert_eq!(host.registry.counts(&[]).unguardable, 1);
    host.registry.mark_deleted(&first, host.now);
    host.registry.sweep(|_| false, host.now + GRACE);
    assert_eq!(host.policies_of(&second), Some(vec![1]));
    assert_eq!(host.registry.counts(&[]).unguardable, 0);
}

#[test]
fn a_failed_reload_changes_nothing() {
    let mut host = RegistryFixture::new(WorkloadRegistry::default(), &[BY_TAG]);
    assert!(
        host.registry
            .set_selectors(selectors(&[]), |_| Err(()))
            .is_err()
    );
    let agent = pod(1, "agents", &AGENT);
    host.registry.insert(agent.clone());
    assert_eq!(host.policies_of(&agent), Some(vec![1]));
}

#[test]
fn churn_leaves_nothing_behind() {
    let mut host = RegistryFixture::new(WorkloadRegistry::default(), &[BY_TAG]);
    for number in 0..10_000 {
        let agent = pod(number, "agents", &AGENT);
        host.registry.insert(agent.clone());
        host.registry.mark_deleted(&agent, host.now);
        if host.registry.needs_urgent_sweep() {
            host.registry.sweep(|_| false, host.now);
        }
        host.flush();
        assert!(host.table.len() < MAX_DELETED);
    }
    host.registry.sweep(|_| false, host.now + GRACE);
    host.flush();
    assert!(host.table.is_empty() && host.registry.entries.is_empty());
    assert_eq!(host.registry.gone.len(), MAX_GONE);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: prop::test_runner::RngSeed::Fixed(4),
        ..ProptestConfig::default()
    })]

    #[test]
    fn single_writes_add_up_to_the_whole_table(
        steps in prop::collection::vec((0..7u8, 0..4u32), 1..60),
        hold: bool,
    ) {
        let mut host = RegistryFixture::new(WorkloadRegistry::new(None, hold), &[BY_TAG]);
        for (step, number) in steps {
            let plain = pod(number, "agents", &[]);
            let tags = (number % 2 == 0).then(|| ("agents".into(), "agent".into()));
            match step {
                0 => host.registry.insert(plain),
                1 => host.registry.insert(pod(number, "agents", &AGENT)),
                2 => host.registry.mark_deleted(&plain, host.now),
                3 => host.registry.replace(WorkloadSource::Pods, vec![plain], host.now),
                4 => host.registry.set_namespace_tags(tags.into_iter().collect()),
                5 => host.registry.sweep(|_| false, host.now + GRACE),
                _ => host.flush(),
            }
        }
        host.flush();
        let written = host.table.clone();
        host.load(&[BY_TAG]);
        prop_assert_eq!(written, host.table);
    }
}
