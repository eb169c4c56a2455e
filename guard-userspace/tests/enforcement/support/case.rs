//! A test, named after its function, and the reasons for which it may be skipped.

use std::{any::type_name, fmt::Debug, panic, time::Instant};

use libtest_mimic::{Completion, Trial};

use super::{
    host::{self, Engine},
    skips::{self, Skipped},
};

pub struct Case {
    pub name: String,
    body: Box<dyn FnOnce() + Send>,
    dangerous: bool,
    /// The engines that have this test at all.
    engines: &'static [Engine],
    /// It is about a first byte or an exact count.
    is_exact: bool,
    /// The engines that cannot pass it for another reason.
    unsupported_by: &'static [Engine],
}

const MANUAL: &str = include_str!("../../../../docs/development.md");

impl Case {
    pub fn new<F: FnOnce() + Send + 'static>(body: F) -> Self {
        Self {
            name: path_of::<F>().to_owned(),
            body: Box::new(body),
            dangerous: false,
            engines: &[Engine::Bpf, Engine::Seccomp, Engine::Watch],
            is_exact: false,
            unsupported_by: &[],
        }
    }

    /// A test that runs only in a guest.
    pub fn dangerous(body: impl FnOnce() + Send + 'static) -> Self {
        Self::new(body).guest_only()
    }

    pub fn guest_only(self) -> Self {
        Self {
            dangerous: true,
            ..self
        }
    }

    /// One test for each of `variants`.
    pub fn each<V, F>(body: F, variants: impl IntoIterator<Item = V>) -> impl Iterator<Item = Self>
    where
        V: Debug + Send + 'static,
        F: Fn(V) + Copy + Send + 'static,
    {
        variants.into_iter().map(move |variant| Self {
            name: format!("{}::{variant:?}", path_of::<F>()),
            ..Self::new(move || body(variant))
        })
    }

    /// Leaves it out for the engines that have no running guard.
    pub fn needs_guard(self) -> Self {
        self.only_for(&[Engine::Bpf])
    }

    pub fn only_for(self, engines: &'static [Engine]) -> Self {
        Self { engines, ..self }
    }

    /// Skips it for the watch engine, which acts late.
    pub fn exact(self) -> Self {
        Self {
            is_exact: true,
            ..self
        }
    }

    /// Skips it for these engines, provided that the manual lists the test.
    pub fn unsupported_by(self, engines: &'static [Engine]) -> Self {
        Self {
            unsupported_by: engines,
            ..self
        }
    }

    pub fn into_trial(self) -> Option<Trial> {
        if !self.engines.contains(&host::engine()) {
            return None;
        }
        let ignored = self.is_unsafe_here();
        Some(
            Trial::ignorable_test(self.name.clone(), move || Ok(self.run()))
                .with_ignored_flag(ignored),
        )
    }

    fn is_unsafe_here(&self) -> bool {
        self.dangerous && !host::is_guest()
    }

    fn run(self) -> Completion {
        // Not even `--include-ignored` overrides this.
        if self.is_unsafe_here() {
            return Completion::ignored_with("runs only in a guest");
        }
        assert!(
            host::is_root() || !host::tests_ebpf(),
            "run as root: `cargo xtask test` does"
        );
        if self.is_exact && !host::is_exact() {
            return Completion::ignored_with("this engine acts late");
        }
        if self.unsupported_by.contains(&host::engine()) {
            assert!(
                MANUAL.contains(&format!("`{}`", self.name)),
                "docs/development.md does not list it"
            );
            return Completion::ignored_with("the manual lists it as beyond this engine");
        }
        let started = Instant::now();
        let result = panic::catch_unwind(panic::AssertUnwindSafe(self.body));
        print!("{:5.1}s ", started.elapsed().as_secs_f32());
        match result.map_err(|payload| payload.downcast::<Skipped>()) {
            Ok(()) => Completion::Completed,
            Err(Ok(skipped)) => {
                let Skipped(reason) = *skipped;
                assert!(
                    skips::is_expected(&self.name, &reason),
                    "support/skips.rs does not expect this skip here: {reason}"
                );
                Completion::ignored_with(reason)
            }
            Err(Err(failure)) => panic::resume_unwind(failure),
        }
    }
}

fn path_of<F>() -> &'static str {
    type_name::<F>().trim_start_matches(concat!(env!("CARGO_CRATE_NAME"), "::"))
}
