//! A test, named after its function, and the reasons for which it may be skipped.

use std::{any::type_name, fmt::Debug, panic, time::Instant};

use libtest_mimic::{Completion, Trial};

use super::host::{self, Engine};

pub struct Case {
    name: String,
    body: Box<dyn FnOnce() + Send>,
    dangerous: bool,
    /// It is about `readguard run`.
    is_of_guard: bool,
    /// It is about a first byte or an exact count.
    is_exact: bool,
    /// The engines that cannot pass it for another reason.
    beyond: &'static [Engine],
}

const GUARANTEES: &str = include_str!("../../../../docs/development.md");

struct Skipped(String);

/// Ends the test, which is then counted as ignored.
pub fn skip(reason: impl Into<String>) -> ! {
    panic::resume_unwind(Box::new(Skipped(reason.into())))
}

impl Case {
    pub fn new<F: FnOnce() + Send + 'static>(body: F) -> Self {
        Self {
            name: path_of::<F>().to_owned(),
            body: Box::new(body),
            dangerous: false,
            is_of_guard: false,
            is_exact: false,
            beyond: &[],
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
    pub fn of_guard(self) -> Self {
        Self {
            is_of_guard: true,
            ..self
        }
    }

    /// Skips it for the watch engine, which acts late.
    pub fn exact(self) -> Self {
        Self {
            is_exact: true,
            ..self
        }
    }

    /// Skips it for these engines, provided that the manual owns up to it.
    pub fn beyond(self, engines: &'static [Engine]) -> Self {
        Self {
            beyond: engines,
            ..self
        }
    }

    pub fn into_trial(self) -> Option<Trial> {
        if self.is_of_guard && !host::tests_ebpf() {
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
        if self.beyond.contains(&host::engine()) {
            assert!(
                GUARANTEES.contains(&format!("`{}`", self.name)),
                "docs/development.md does not list it"
            );
            return Completion::ignored_with("the manual lists it as beyond this engine");
        }
        let started = Instant::now();
        let result = panic::catch_unwind(panic::AssertUnwindSafe(self.body));
        print!("{:5.1}s ", started.elapsed().as_secs_f32());
        match result.map_err(|payload| payload.downcast::<Skipped>()) {
            Ok(()) => Completion::Completed,
            Err(Ok(skipped)) => Completion::ignored_with(skipped.0),
            Err(Err(failure)) => panic::resume_unwind(failure),
        }
    }
}

fn path_of<F>() -> &'static str {
    type_name::<F>().trim_start_matches(concat!(env!("CARGO_CRATE_NAME"), "::"))
}
