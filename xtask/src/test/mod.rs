//! `test`: every test, each where it is safe to run.

mod enforcement;
mod plan;
mod tally;

use std::{
    io, iter,
    process::{Command, ExitCode},
    sync::Mutex,
    thread::{self, ScopedJoinHandle},
    time::Instant,
};

use anyhow::{Result, anyhow, ensure};
use enforcement::Enforcement;
use plan::{Engine, Part, Session};
use tally::{Row, Transcript};

use crate::{
    cargo,
    guest::{Cgroups, Kernel},
    host,
    process::CommandExt,
    product,
};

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
pub struct Test {
    /// Run only tests whose name contains this
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
    /// Run only this engine's enforcement tests; for seccomp and watch, on this machine unless a guest is asked for
    #[arg(long, value_enum, conflicts_with = "stress")]
    engine: Option<Engine>,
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
    kernel: Option<Kernel>,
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

impl Test {
    pub fn run(self) -> Result<ExitCode> {
        let mut rows = Vec::new();
        if self.is_standard() && self.engine.is_none() {
            rows.push(self.cargo_test("unit", product::cargo("test"))?);
            let mut own = cargo::command();
            own.args(["test", "--package", "xtask"]);
            rows.push(self.cargo_test("xtask", own)?);
        }

        let mut sessions = self.sessions();
        sessions.retain(|session| {
            self.engine
                .is_none_or(|engine| engine == session.part.engine())
        });
        let suite = Enforcement::build(&sessions, &self.filter)?;
        let on_host = |part: Part| {
            self.is_standard()
                && self.engine.is_none_or(|engine| engine == part.engine())
                && suite.count(part) > 0
        };
        let sessions = self.prepare(&suite, sessions)?;
        // The host's tests spend much of their time waiting, so they run beside the guests.
        let (rootless, in_guests) = thread::scope(|scope| {
            let parts: Vec<_> = Engine::ROOTLESS
                .map(Part::RootlessSafe)
                .into_iter()
                .filter(|&it| on_host(it))
                .collect();
            let suite = &suite;
            let rootless = scope.spawn(move || run_rootless(suite, &parts));
            let in_guests = self.run_in_guests(suite, &sessions);
            (join(rootless), in_guests)
        });
        rows.extend(rootless?);
        let in_guests = in_guests?;
        // Hooks reach the host's kernel only after they have behaved in a guest.
        let proven = in_guests.iter().all(|row| row.counts.failed == 0)
            && in_guests.iter().any(|row| row.counts.passed > 0);
        rows.extend(in_guests);
        if self.host_bpf && on_host(Part::Safe) && proven {
            ensure!(
                suite.host_can_enforce(),
                "--host-bpf needs root, and a kernel on which `readguard doctor` succeeds"
            );
            rows.push(suite.run_on_host(Part::Safe, None)?);
        }

        let total = tally::print_table(&rows);
        ensure!(total.passed + total.failed > 0, "no test ran");
        Ok(u8::from(total.failed > 0).into())
    }

    fn is_standard(&self) -> bool {
        !(self.matrix || self.stress || self.hazards || self.upgrade)
            && self.kernel.is_none()
            && !self.no_bpf_lsm
    }

    fn sessions(&self) -> Vec<Session> {
        if self.is_standard() {
            return if self.engine.is_some_and(|it| it != Engine::Bpf) {
                Vec::new()
            } else {
                plan::standard(host::is_root())
            };
        }
        if self.stress {
            return vec![plan::stress()];
        }
        if self.hazards {
            return plan::hazards(self.kernel.unwrap_or_default());
        }
        if self.upgrade {
            return plan::upgrade();
        }
        if self.matrix {
            let mut sessions = plan::matrix();
            sessions.retain(|Session { guest, .. }| {
                self.kernel.is_none_or(|kernel| kernel == guest.kernel)
                    && (guest.no_bpf_lsm || !self.no_bpf_lsm)
            });
            return sessions;
        }
        // A filter may ask for any test; without one, the quick group is meant.
        let part = if let Some(engine @ (Engine::Seccomp | Engine::Watch)) = self.engine {
            Part::Rootless(engine)
        } else if self.filter.is_empty() {
            Part::Core
        } else {
            Part::Everything
        };
        let kernel = self.kernel.unwrap_or_default();
        vec![Session::new(kernel, !self.no_bpf_lsm, Cgroups::V2, part)]
    }

    fn cargo_test(&self, label: &str, mut cargo: Command) -> Result<Row> {
        let started = Instant::now();
        let mut out = Transcript::new(label);
        cargo.args(["--no-fail-fast", "--", "--color=never", &self.filter]);
        let succeeded = cargo.stream(&mut out, io::stderr())?;
        Ok(Row {
            label: label.to_owned(),
            counts: out.counts.settle(succeeded, 0),
            took: started.elapsed(),
        })
    }

    /// Before any thread starts: two package installations cannot run at once.
    fn prepare(&self, suite: &Enforcement, mut sessions: Vec<Session>) -> Result<Vec<Session>> {
        sessions.retain(|session| suite.count(session.part) > 0);
        for Session { guest, .. } in &mut sessions {
            guest.kvm = self.kvm && guest.kernel.arch().is_native();
            guest.prepare()?;
        }
        Ok(sessions)
    }

    fn run_in_guests(&self, suite: &Enforcement, sessions: &[Session]) -> Result<Vec<Row>> {
        let queue = Mutex::new(sessions.iter());
        let next = || queue.lock().ok()?.next();
        let work = || -> Result<Vec<Row>> {
            iter::from_fn(next)
                .map(|session| suite.run_in_guest(session))
                .collect()
        };
        let mut rows = Vec::new();
        thread::scope(|scope| {
            let workers: Vec<_> = (0..self.jobs).map(|_| scope.spawn(work)).collect();
            workers.into_iter().try_for_each(|worker| -> Result<()> {
                rows.extend(join(worker)?);
                Ok(())
            })
        })?;
        rows.sort_by(|a, b| a.label.cmp(&b.label));
        Ok(rows)
    }
}

/// Root can set more tests up, and an ordinary user is who these engines are for.
fn run_rootless(suite: &Enforcement, parts: &[Part]) -> Result<Vec<Row>> {
    let users = iter::once(None).chain(host::is_root().then_some(Some(NOBODY)));
    let runs = users.flat_map(|user| parts.iter().map(move |&part| (part, user)));
    runs.map(|(part, user)| suite.run_on_host(part, user))
        .collect()
}

fn join(worker: ScopedJoinHandle<Result<Vec<Row>>>) -> Result<Vec<Row>> {
    worker.join().map_err(|_| anyhow!("a worker panicked"))?
}
