//! Runs parts of the enforcement suite, in a guest or on the host.

use std::{
    ffi::OsString,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::Result;

use super::{
    plan::{Case, Engine, Part, Session},
    tally::{Row, Transcript},
};
use crate::{
    arch::Arch,
    cargo,
    doctor::Diagnosis,
    guest::Job,
    host,
    process::CommandExt,
    product::{self, Suite},
};

pub struct Enforcement {
    native: Suite,
    foreign: Option<Suite>,
    cases: Vec<Case>,
    filter: String,
}

impl Enforcement {
    /// Builds what `sessions` need, and learns the names of the tests.
    pub fn build(sessions: &[Session], filter: &str) -> Result<Self> {
        let mut native = product::suite(Arch::native()?)?;
        // These hold the guard to a size, or race it against a runaway. Both are promises about the build that ships.
        if (sessions.iter()).any(|it| matches!(it.part, Part::Stress | Part::Hazards(_))) {
            native.readguard = product::static_binary(Arch::native()?)?;
        }
        let mut arches = sessions.iter().map(|session| session.guest.kernel.arch());
        let foreign = arches.find(|arch| !arch.is_native());
        let mut cases = Vec::new();
        for engine in [Engine::Bpf, Engine::Seccomp, Engine::Watch] {
            let ignored = list(&native, engine, &["--ignored"])?;
            cases.extend(list(&native, engine, &[])?.into_iter().map(|name| Case {
                runs_on_host: !ignored.contains(&name),
                name,
                engine,
            }));
        }
        Ok(Self {
            cases,
            native,
            foreign: foreign.map(product::suite).transpose()?,
            filter: filter.to_owned(),
        })
    }

    pub fn count(&self, part: Part) -> usize {
        self.cases
            .iter()
            .filter(|case| self.selects(part, case))
            .count()
    }

    pub fn host_can_enforce(&self) -> bool {
        host::is_root() && Diagnosis::by(Command::new(&self.native.readguard)).can_enforce
    }

    /// With a `user`, root becomes that user first.
    pub fn run_on_host(&self, part: Part, user: Option<u32>) -> Result<Row> {
        let engine = part.engine().name();
        let who = if host::is_root() && user.is_none() {
            "root"
        } else {
            "user"
        };
        self.record(format!("safe host {engine} {who}"), part, |out, err| {
            Command::new(&self.native.tests)
                .args(self.arguments(part))
                .env("READGUARD_BIN", &self.native.readguard)
                .env("READGUARD_ENGINE", engine)
                .envs(user.map(|id| ("READGUARD_TEST_USER", id.to_string())))
                .current_dir(cargo::workspace().join("guard-userspace"))
                .stdin(Stdio::null())
                .stream(out, err)
        })
    }

    pub fn run_in_guest(&self, session: &Session) -> Result<Row> {
        let suite = match &self.foreign {
            Some(foreign) if !session.guest.kernel.arch().is_native() => foreign,
            _ => &self.native,
        };
        let mut job = Job {
            command: vec![suite.tests.clone().into()],
            env: vec![
                ("READGUARD_BIN", suite.readguard.clone().into()),
                ("READGUARD_EXPECT_MECHANISM", session.mechanism().into()),
            ],
            folder: cargo::workspace().join("guard-userspace"),
        };
        if session.part.engine() != Engine::Bpf {
            job.env
                .push(("READGUARD_ENGINE", session.part.engine().name().into()));
        }
        if session.part == Part::Upgrade {
            job.env
                .push(("READGUARD_RELEASED", product::released(&[])?.into()));
        }
        job.command.extend(self.arguments(session.part));
        if matches!(session.part, Part::Lockdown | Part::CgroupV1) {
            job.env.push(("READGUARD_BOOT", session.part.name().into()));
        }
        self.record(session.label(), session.part, |out, err| {
            Ok(session.guest.run(&job, out, err)? == 0)
        })
    }

    fn record(
        &self,
        label: String,
        part: Part,
        run: impl FnOnce(&mut Transcript, &mut Transcript) -> Result<bool>,
    ) -> Result<Row> {
        let started = Instant::now();
        let mut out = Transcript::new(&label);
        let succeeded = run(&mut out, &mut Transcript::new(&label))?;
        let counts = out.counts.settle(succeeded, self.count(part));
        Ok(Row {
            label,
            counts,
            took: started.elapsed(),
        })
    }

    fn selects(&self, part: Part, case: &Case) -> bool {
        part.includes(case) && case.name.contains(&self.filter)
    }

    /// The harness takes one filter but many exclusions, so a selection is spelled by the rest.
    fn arguments(&self, part: Part) -> Vec<OsString> {
        let others = self
            .cases
            .iter()
            .filter(|case| case.engine == part.engine() && !self.selects(part, case));
        let skips = others.map(|case| format!("--skip={}", case.name).into());
        skips
            .chain(["--exact".into(), "--color=never".into()])
            .collect()
    }
}

fn list(suite: &Suite, engine: Engine, flags: &[&str]) -> Result<Vec<String>> {
    let listing = Command::new(&suite.tests)
        .args(["--list", "--format=terse"])
        .args(flags)
        .env("READGUARD_BIN", &suite.readguard)
        .env("READGUARD_ENGINE", engine.name())
        .text()?;
    let names = listing
        .lines()
        .filter_map(|line| line.strip_suffix(": test"));
    Ok(names.map(str::to_owned).collect())
}
