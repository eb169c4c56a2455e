//! `test`: every test, each where it is safe to run.

mod plan;
mod results;
mod suite;

use std::{
    io, iter,
    process::Command,
    sync::Mutex,
    thread::{self, ScopedJoinHandle},
};

use anyhow::{Result, anyhow, ensure};
use plan::{
    GuestRun, TestSet,
    TestedEngine::{self, Bpf, Seccomp, Watch},
};
use results::RunResult;
use suite::Suite;

use crate::{guest::GuestKernel, host, process::CommandExt, product, workspace};

const NOBODY: u32 = 65534;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo xtask test
  cargo xtask test --engine watch
  cargo xtask test --matrix
  cargo xtask test --stress
  cargo xtask test --hazards
  cargo xtask test --upgrade
  cargo xtask test --kernel 5.10 --no-bpf-lsm core::")]
pub struct Args {
    /// Run only tests whose name contains this
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
    /// Run only this engine's enforcement tests; for seccomp and watch, on this machine unless a guest is asked for
    #[arg(long, value_enum, conflicts_with = "stress")]
    engine: Option<TestedEngine>,
    /// Run the `core` tests on every kernel, with BPF LSM on and off, and under the other engines
    #[arg(long)]
    matrix: bool,
    /// Run the `stress` tests: floods, restarts and crowds
    #[arg(long, conflicts_with_all = ["matrix", "kernel", "no_bpf_lsm"])]
    stress: bool,
    /// Run the `hazards` tests: real programs have each known accident, and do honest jobs that resemble them
    #[arg(long, conflicts_with_all = ["matrix", "stress", "upgrade", "no_bpf_lsm"])]
    hazards: bool,
    /// Run the `upgrade` tests, which start from a build of the last release
    #[arg(long, conflicts_with_all = ["engine", "matrix", "stress", "kernel", "no_bpf_lsm"])]
    upgrade: bool,
    /// Run only enforcement tests, and only in a guest with this kernel
    #[arg(long, value_enum)]
    kernel: Option<GuestKernel>,
    /// Run only enforcement tests, and only in a guest without BPF LSM
    #[arg(long)]
    no_bpf_lsm: bool,
    /// As root, also load the eBPF engine on this machine, once it has passed in the guests
    #[arg(long)]
    host_bpf: bool,
    /// How many guests run at once
    #[arg(long, short, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// Use KVM instead of emulation
    #[arg(long)]
    kvm: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut results = Vec::new();
        if self.is_standard() && self.engine.is_none() {
            results.push(self.cargo_test("unit", &mut product::cargo("test"))?);
            let own = ["test", "--package", "xtask"];
            results.push(self.cargo_test("xtask", workspace::cargo().args(own))?);
        }

        let mut runs = self.guest_runs();
        runs.retain(|run| self.selects(run.engine));
        let suite = Suite::build(&runs, &self.filter)?;
        runs.retain(|run| suite.count(run.engine, run.set) > 0);
        // Before any thread starts, since two package installations cannot run at once.
        for GuestRun { guest, .. } in &mut runs {
            guest.kvm = self.kvm && guest.kernel.arch().is_native();
            guest.prepare()?;
        }
        // The host's tests spend much of their time waiting, so they run beside the guests.
        let (rootless, in_guests) = thread::scope(|scope| {
            let rootless = scope.spawn(|| self.run_rootless(&suite));
            let in_guests = self.run_in_guests(&suite, &runs);
            (join(rootless), in_guests)
        });
        results.extend(rootless?);
        let in_guests = in_guests?;
        // eBPF is loaded on the host only after its tests have passed in a guest.
        let guests_passed = in_guests.iter().all(|it| it.counts.failed == 0)
            && in_guests.iter().any(|it| it.counts.passed > 0);
        results.extend(in_guests);
        if self.host_bpf && self.runs_on_host(&suite, Bpf) && guests_passed {
            ensure!(
                suite.host_can_enforce(),
                "--host-bpf needs root, and a kernel on which `readguard doctor` succeeds"
            );
            results.push(suite.run_on_host(Bpf, None)?);
        }

        let total = results::print_table(&results);
        ensure!(total.passed + total.failed > 0, "no test ran");
        ensure!(total.failed == 0, "tests failed");
        Ok(())
    }

    fn is_standard(&self) -> bool {
        !(self.matrix || self.stress || self.hazards || self.upgrade)
            && self.kernel.is_none()
            && !self.no_bpf_lsm
    }

    fn selects(&self, engine: TestedEngine) -> bool {
        self.engine.is_none_or(|chosen| chosen == engine)
    }

    fn runs_on_host(&self, suite: &Suite, engine: TestedEngine) -> bool {
        self.is_standard() && self.selects(engine) && suite.count(engine, TestSet::Safe) > 0
    }

    fn guest_runs(&self) -> Vec<GuestRun> {
        let (kernel, engine) = (self.kernel.unwrap_or_default(), self.engine.unwrap_or(Bpf));
        if self.is_standard() {
            return match engine {
                Bpf => plan::standard(host::is_root()),
                Seccomp | Watch => Vec::new(),
            };
        }
        if self.stress {
            return plan::stress();
        }
        if self.hazards {
            return plan::hazards(kernel);
        }
        if self.upgrade {
            return plan::upgrade();
        }
        if self.matrix {
            let mut runs = plan::matrix();
            runs.retain(|GuestRun { guest, .. }| {
                self.kernel.is_none_or(|kernel| kernel == guest.kernel)
                    && (guest.no_bpf_lsm || !self.no_bpf_lsm)
            });
            return runs;
        }
        // A filter may ask for any test. Without one, the quick group is meant.
        let set = match engine {
            Seccomp | Watch => TestSet::Rootless,
            Bpf if self.filter.is_empty() => TestSet::Core,
            Bpf => TestSet::Everything,
        };
        vec![GuestRun::new(kernel, engine, set).with_bpf_lsm(!self.no_bpf_lsm)]
    }

    fn cargo_test(&self, label: &str, cargo: &mut Command) -> Result<RunResult> {
        cargo.args(["--no-fail-fast", "--", "--color=never", &self.filter]);
        RunResult::record(label.into(), 0, |out, _| cargo.stream(out, io::stderr()))
    }

    /// Root runs these twice: as root, which can set more tests up, and as an ordinary user, whom
    /// these engines are for.
    fn run_rootless(&self, suite: &Suite) -> Result<Vec<RunResult>> {
        let users = iter::once(None).chain(host::is_root().then_some(Some(NOBODY)));
        (users.flat_map(|user| [(Seccomp, user), (Watch, user)]))
            .filter(|&(engine, _)| self.runs_on_host(suite, engine))
            .map(|(engine, user)| suite.run_on_host(engine, user))
            .collect()
    }

    fn run_in_guests(&self, suite: &Suite, runs: &[GuestRun]) -> Result<Vec<RunResult>> {
        let queue = Mutex::new(runs.iter());
        let next = || queue.lock().ok()?.next();
        let work = || {
            iter::from_fn(next)
                .map(|run| suite.run_in_guest(run))
                .collect()
        };
        let mut results = Vec::new();
        thread::scope(|scope| {
            let workers: Vec<_> = (0..self.jobs).map(|_| scope.spawn(work)).collect();
            (workers.into_iter()).try_for_each(|worker| join(worker).map(|it| results.extend(it)))
        })?;
        results.sort_by(|a, b| a.label.cmp(&b.label));
        Ok(results)
    }
}

fn join(worker: ScopedJoinHandle<Result<Vec<RunResult>>>) -> Result<Vec<RunResult>> {
    worker.join().map_err(|_| anyhow!("a worker panicked"))?
}
