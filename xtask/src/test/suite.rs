//! Builds the enforcement tests, and runs a set of them in a guest or on the host.

use std::{
    env,
    ffi::OsString,
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::{
    plan::{GuestRun, ListedTest, TestSet, TestedEngine},
    results::RunResult,
};
use crate::{
    arch::Arch,
    doctor::DoctorReport,
    guest::GuestCommand,
    host,
    process::{CommandExt, value_name},
    product::{self, TestBinaries},
    workspace,
};

/// Tells the tests that a missing program is a failure, and not a skip.
const ALL_PROGRAMS: &str = "READGUARD_ALL_PROGRAMS";
const PACKAGES: &str = "guard-userspace/tests/enforcement/packages.txt";

pub struct Suite {
    native: TestBinaries,
    /// For guests of the other architecture.
    foreign: Option<TestBinaries>,
    tests: Vec<ListedTest>,
    filter: String,
    has_all_programs: bool,
}

impl Suite {
    /// Builds what `runs` need, and lists the tests.
    pub fn build(runs: &[GuestRun], filter: &str) -> Result<Self> {
        let mut native = product::test_binaries(Arch::native()?)?;
        // These tests bound the guard's memory, or race the guard against a runaway reader. Only
        // the release build promises to pass them all.
        if (runs.iter()).any(|run| matches!(run.set, TestSet::Stress | TestSet::Hazards)) {
            native.readguard = product::static_binary(Arch::native()?)?;
        }
        let mut arches = runs.iter().map(|run| run.guest.kernel.arch());
        let foreign = arches.find(|arch| !arch.is_native());
        let mut tests = Vec::new();
        for &engine in TestedEngine::value_variants() {
            let ignored = list(&native, engine, &["--ignored"])?;
            let names = list(&native, engine, &[])?;
            tests.extend(names.into_iter().map(|name| ListedTest {
                runs_on_host: !ignored.contains(&name),
                name,
                engine,
            }));
        }
        check_samples(runs, &tests)?;
        Ok(Self {
            tests,
            native,
            foreign: foreign.map(product::test_binaries).transpose()?,
            filter: filter.to_owned(),
            has_all_programs: has_all_programs()?,
        })
    }

    pub fn count(&self, engine: TestedEngine, set: TestSet) -> usize {
        let tests = self.tests.iter().filter(|test| test.engine == engine);
        tests.filter(|test| self.selects(set, test)).count()
    }

    pub fn host_can_enforce(&self) -> bool {
        host::is_root() && DoctorReport::of(Command::new(&self.native.readguard)).can_enforce
    }

    /// Runs the safe tests. With a `user`, root becomes that user first.
    pub fn run_on_host(&self, engine: TestedEngine, user: Option<u32>) -> Result<RunResult> {
        let is_root = host::is_root() && user.is_none();
        let who = if is_root { "root" } else { "user" };
        let label = format!("safe host {} {who}", value_name(engine));
        RunResult::record(label, self.count(engine, TestSet::Safe), |out, err| {
            Command::new(&self.native.tests)
                .args(self.arguments(engine, TestSet::Safe))
                .env("READGUARD_BIN", &self.native.readguard)
                .env("READGUARD_ENGINE", value_name(engine))
                .envs(self.has_all_programs.then_some((ALL_PROGRAMS, "1")))
                .envs(user.map(|id| ("READGUARD_TEST_USER", id.to_string())))
                .current_dir(workspace::root().join("guard-userspace"))
                .stdin(Stdio::null())
                .stream(out, err)
        })
    }

    pub fn run_in_guest(&self, run: &GuestRun) -> Result<RunResult> {
        let binaries = match &self.foreign {
            Some(foreign) if !run.guest.kernel.arch().is_native() => foreign,
            _ => &self.native,
        };
        let mut env = vec![("READGUARD_BIN", binaries.readguard.clone().into())];
        // `readguard` itself reads this variable too. It stays unset for eBPF, whose tests include
        // the choice that `auto` makes.
        if run.engine != TestedEngine::Bpf {
            env.push(("READGUARD_ENGINE", value_name(run.engine).into()));
        }
        env.push(("READGUARD_EXPECT_MECHANISM", run.mechanism().into()));
        // A foreign guest has only the basic tools.
        if self.has_all_programs && run.guest.kernel.arch().is_native() {
            env.push((ALL_PROGRAMS, "1".into()));
        }
        match run.set {
            TestSet::Upgrade => {
                let last = product::released(product::RELEASED, &[])?;
                let format_1 = product::released(product::RELEASED_FORMAT_1, &[])?;
                env.push(("READGUARD_RELEASED", last.into()));
                env.push(("READGUARD_RELEASED_FORMAT_1", format_1.into()));
            }
            TestSet::Sample(_) => {
                env.push(("READGUARD_RELEASED", binaries.readguard.clone().into()))
            }
            TestSet::Lockdown | TestSet::CgroupV1 => {
                env.push(("READGUARD_BOOT", run.set.name().into()));
            }
            _ => {}
        }
        let mut command = vec![binaries.tests.clone().into()];
        command.extend(self.arguments(run.engine, run.set));
        let dir = workspace::root().join("guard-userspace");
        let job = GuestCommand { command, env, dir };
        RunResult::record(run.label(), self.count(run.engine, run.set), |out, err| {
            Ok(run.guest.run(&job, out, err)? == 0)
        })
    }

    fn selects(&self, set: TestSet, test: &ListedTest) -> bool {
        set.includes(test) && test.name.contains(&self.filter)
    }

    /// The harness takes only one filter but many `--skip`s, so this skips every other test.
    fn arguments(&self, engine: TestedEngine, set: TestSet) -> Vec<OsString> {
        (self.tests.iter())
            .filter(|test| test.engine == engine && !self.selects(set, test))
            .map(|test| format!("--skip={}", test.name).into())
            .chain(["--exact".into(), "--color=never".into()])
            .collect()
    }
}

/// Whether the tests can count on every program. In CI they always can.
fn has_all_programs() -> Result<bool> {
    let mut query = Command::new("dpkg-query");
    query
        .arg("--status")
        .args(workspace::read(PACKAGES)?.lines());
    let has_all = env::var_os("CI").is_some() || query.succeeds();
    if !has_all {
        eprintln!("xtask: some of {PACKAGES} is not installed, so tests may skip");
    }
    Ok(has_all)
}

/// Fails if a sample names a test that has been renamed, since the test would silently drop out.
fn check_samples(runs: &[GuestRun], tests: &[ListedTest]) -> Result<()> {
    for run in runs {
        let TestSet::Sample(names) = run.set else {
            continue;
        };
        for name in names {
            let exists = (tests.iter()).any(|test| test.engine == run.engine && test.name == *name);
            let is_left_out = product::is_minimal() && name.contains("::containers::");
            ensure!(
                exists || is_left_out,
                "plan.rs names `{name}`, which is no test"
            );
        }
    }
    Ok(())
}

fn list(binaries: &TestBinaries, engine: TestedEngine, flags: &[&str]) -> Result<Vec<String>> {
    let listing = Command::new(&binaries.tests)
        .args(["--list", "--format=terse"])
        .args(flags)
        .env("READGUARD_ENGINE", value_name(engine))
        .text()?;
    let names = listing
        .lines()
        .filter_map(|line| line.strip_suffix(": test"));
    Ok(names.map(str::to_owned).collect())
}
