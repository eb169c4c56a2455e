//! Tests of the reconciler, against a fake kernel.

use std::{collections::HashSet, fs, io, path::PathBuf};

use anyhow::{Result, bail};
use guard_common::matcher::read_counter::ReadCounter;
use guard_containers::workloads::{TAG_LABEL, WorkloadSource, WorkloadUpdate, fixtures};
use guard_policy::tables::Compiled;
use tempfile::TempDir;

use super::*;

#[derive(Default)]
struct FakeKernel {
    generation: u64,
    uncountable: u64,
    is_short_of_descriptors: bool,
    selected: HashSet<u64>,
    /// `None` when the cgroups cannot be listed.
    cgroups: Option<HashSet<u64>>,
}

impl KernelOps for FakeKernel {
    fn generation(&self) -> u64 {
        self.generation
    }

    fn provide_counters(&mut self, counters: u64) -> Result<()> {
        if counters & self.uncountable != 0 {
            bail!(Failure::new("host.not-counted", "", ""));
        }
        Ok(())
    }

    fn apply(&mut self, compiled: &Compiled, selections: Vec<(u64, Selection)>) -> Result<()> {
        (compiled.loaded())
            .try_for_each(|(_, policy)| self.provide_counters(policy.read_counters()))?;
        if self.is_short_of_descriptors {
            bail!("too many open files");
        }
        self.generation += 1;
        self.selected = selections.into_iter().map(|(key, _)| key).collect();
        Ok(())
    }

    fn select(&mut self, key: u64, selection: Option<Selection>) -> bool {
        match selection {
            Some(_) => self.selected.insert(key),
            None => self.selected.remove(&key),
        };
        true
    }

    fn cgroups(&self) -> io::Result<HashMap<u64, PathBuf>> {
        let keys = self.cgroups.as_ref().ok_or(io::ErrorKind::Other)?;
        Ok(keys.iter().map(|&key| (key, PathBuf::new())).collect())
    }
}

const DENY: &str = "paths: [/proc/version], action: deny";
const CAP: &str = "paths: [/dev/urandom], action: cap, maxBytes: 1MiB";

struct TestHost {
    _dir: TempDir,
    config: DaemonConfig,
    sources: Sources,
}

fn write(config: &DaemonConfig, policies: &[(&str, &str)]) {
    let documents = policies.iter().map(|(name, rule)| {
        format!(
            "---\n{{apiVersion: readguard.dev/v1alpha1, kind: ReadPolicy, metadata: {{name: {name}}}, \
             spec: {{workloads: [tag: agent], rules: [{{name: r, {rule}}}]}}}}\n"
        )
    });
    fs::write(&config.policy_paths[0], documents.collect::<String>()).unwrap();
}

impl TestHost {
    fn new(awaited: &[WorkloadSource], policies: &[(&str, &str)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let config = DaemonConfig {
            policy_paths: vec![dir.path().join("policy.yaml")],
            ..DaemonConfig::default()
        };
        write(&config, policies);
        let mut sources = Sources::new();
        sources.wait_for(awaited);
        Self {
            _dir: dir,
            config,
            sources,
        }
    }

    fn start(&mut self, kernel: FakeKernel, now: Instant) -> Reconciler<'_, FakeKernel> {
        let files = compile::load_files(&self.config, guard_resolve::load)
            .unwrap()
            .policies;
        Reconciler::new(
            &self.config,
            kernel,
            &mut self.sources,
            files,
            NameTable::default(),
            now,
        )
    }
}

fn names(reconciler: &Reconciler<FakeKernel>) -> Vec<String> {
    (reconciler.in_force.names.loaded())
        .map(|(_, it)| it.name.clone())
        .collect()
}

/// Steps at the reconciler's own deadline.
fn wake(reconciler: &mut Reconciler<FakeKernel>) {
    reconciler.step(reconciler.deadline().unwrap()).unwrap();
}

#[test]
fn with_no_sources_it_is_live_at_once_and_never_wakes() {
    let (mut host, now) = (TestHost::new(&[], &[("a", DENY)]), Instant::now());
    let mut reconciler = host.start(FakeKernel::default(), now);
    reconciler.step(now).unwrap();
    assert_eq!(
        (reconciler.phase, reconciler.deadline()),
        (SyncPhase::Live, None)
    );
    assert_eq!(names(&reconciler), ["a"]);
}

#[test]
fn an_earlier_guards_policies_stay_until_docker_answers() {
    // Cgroups that cannot be listed are not the same as none.
    for (cgroups, phase) in [
        (Some([1].into()), SyncPhase::Inherited),
        (None, SyncPhase::Inherited),
        (Some([].into()), SyncPhase::Live),
    ] {
        let (mut host, now) = (
            TestHost::new(&[WorkloadSource::Docker], &[("a", DENY)]),
            Instant::now(),
        );
        let mut reconciler = host.start(
            FakeKernel {
                generation: 7,
                cgroups,
                ..FakeKernel::default()
            },
            now,
        );
        reconciler.step(now).unwrap();
        assert!(matches!(reconciler.phase, SyncPhase::Starting { .. }));
        wake(&mut reconciler);
        assert_eq!(reconciler.phase, phase);

        write(reconciler.config, &[("b", DENY)]);
        reconciler.reload(now);
        assert_eq!(
            reconciler.kernel.generation == 7,
            phase == SyncPhase::Inherited
        );
        reconciler
            .sources
            .apply(WorkloadUpdate::Up(WorkloadSource::Docker, true), now);
        reconciler.step(now).unwrap();
        assert_eq!(
            (reconciler.phase, names(&reconciler)),
            (SyncPhase::Live, vec!["b".into()])
        );
    }
}

#[test]
fn a_failed_scan_unguards_nothing_and_is_reported() {
    let (mut host, now) = (
        TestHost::new(&[WorkloadSource::Docker], &[("a", DENY)]),
        Instant::now(),
    );
    let container = fixtures::container(1, &[(TAG_LABEL, "agent")]);
    let mut reconciler = host.start(FakeKernel::default(), now);
    for update in [
        WorkloadUpdate::Changed(container.clone()),
        WorkloadUpdate::Up(WorkloadSource::Docker, true),
        WorkloadUpdate::Deleted(container),
    ] {
        reconciler.sources.apply(update, now);
        reconciler.step(now).unwrap();
    }
    (0..3).for_each(|_| wake(&mut reconciler));
    assert_eq!(reconciler.kernel.selected.len(), 1);
    assert_eq!(reconciler.problem().unwrap().code, "workload.cannot-scan");

    reconciler.kernel.cgroups = Some([].into());
    wake(&mut reconciler);
    assert!(reconciler.kernel.selected.is_empty() && reconciler.problem().is_none());
}

#[test]
fn a_reload_is_retried_only_after_a_transient_failure() {
    let (mut host, now) = (TestHost::new(&[], &[("a", DENY)]), Instant::now());
    let mut reconciler = host.start(FakeKernel::default(), now);
    reconciler.step(now).unwrap();

    write(reconciler.config, &[("b", "nonsense: 1")]);
    reconciler.reload(now);
    assert_eq!(
        (reconciler.errors().count(), reconciler.deadline()),
        (1, None)
    );

    write(reconciler.config, &[("b", DENY)]);
    reconciler.kernel.is_short_of_descriptors = true;
    reconciler.reload(now);
    wake(&mut reconciler);
    assert_eq!(names(&reconciler), ["a"]);
    reconciler.kernel.is_short_of_descriptors = false;
    wake(&mut reconciler);
    assert_eq!(names(&reconciler), ["b"]);
    assert_eq!(
        (reconciler.errors().count(), reconciler.deadline()),
        (0, None)
    );
}

#[test]
fn a_policy_that_cannot_be_counted_fails_alone() {
    let kernel = || FakeKernel {
        uncountable: ReadCounter::Random.bit(),
        ..FakeKernel::default()
    };
    let (mut host, now) = (
        TestHost::new(&[], &[("a", DENY), ("b", CAP)]),
        Instant::now(),
    );
    let mut reconciler = host.start(kernel(), now);
    reconciler.step(now).unwrap();
    assert_eq!(names(&reconciler), ["a"]);

    write(reconciler.config, &[("a", CAP), ("c", DENY)]);
    reconciler.reload(now);
    assert_eq!(
        names(&reconciler),
        ["a", "c"],
        "the last version of `a` stays"
    );
    let refused: Vec<_> = reconciler
        .refused_policies()
        .map(|(name, _)| name)
        .collect();
    assert_eq!(refused, ["a"]);

    let mut host = TestHost::new(&[], &[("b", CAP)]);
    assert_eq!(
        host.start(kernel(), now).step(now).unwrap_err().code,
        "host.not-counted"
    );
}
