//! A test, named after its function, and the reasons for which it may be skipped.

use std::{any::type_name, fmt::Debug, panic, time::Instant};

use libtest_mimic::{Completion, Trial};

use super::host;

pub struct Case {
    name: String,
    body: Box<dyn FnOnce() + Send>,
    dangerous: bool,
    engines: Engines,
}

#[derive(Clone, Copy, PartialEq)]
enum Engines {
    Both,
    /// It is about `readguard run`.
    Guard,
    /// The seccomp engine cannot pass it.
    Bpf,
}

const GUARANTEES: &str = include_str!("../../../../docs/engines.md");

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
            engines: Engines::Both,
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
            body: Box::new(move || body(variant)),
            dangerous: false,
            engines: Engines::Both,
        })
    }

    /// Leaves it out for the seccomp engine, which has no running guard.
    pub fn of_guard(self) -> Self {
        Self {
            engines: Engines::Guard,
            ..self
        }
    }

    /// Skips it for the seccomp engine, provided that the manual owns up to it.
    pub fn bpf_only(self) -> Self {
        Self {
            engines: Engines::Bpf,
            ..self
        }
    }

    pub fn into_trial(self) -> Option<Trial> {
        if self.engines == Engines::Guard && host::tests_seccomp() {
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
            host::is_root() || host::tests_seccomp(),
            "run as root: `cargo xtask test` does"
        );
        if self.engines == Engines::Bpf && host::tests_seccomp() {
            assert!(
                GUARANTEES.contains(&format!("`{}`", self.name)),
                "docs/engines.md does not list it"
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
