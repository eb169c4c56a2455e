//! Failures that reach the user, each with a stable code, a cause and a cure.
//!
//! Start at [`Failure`]. This crate never inspects the host, and knows no policy or engine.

pub mod host;

use std::fmt;

use guard_text::printable;
use serde::{Deserialize, Serialize};

/// The exit status for an invalid policy or any other failure.
const EXIT_FAILED: u8 = 1;
/// The exit status when this host cannot enforce, or privilege is missing.
pub const EXIT_CANNOT_ENFORCE: u8 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub code: String,
    pub cause: String,
    pub cure: String,
}

impl Failure {
    pub fn new(code: &'static str, cause: impl fmt::Display, cure: impl fmt::Display) -> Self {
        Self {
            code: code.to_owned(),
            cause: cause.to_string(),
            cure: cure.to_string(),
        }
    }

    /// The `Failure` inside `error`, or a generic one if there is none.
    pub fn from_error(error: &anyhow::Error) -> Self {
        error.downcast_ref().cloned().unwrap_or_else(|| {
            Self::new(
                "system.failed",
                format_args!("{error:#}"),
                "`readguard doctor` checks the host; READGUARD_LOG=debug shows each step",
            )
        })
    }

    /// For a log line or a Kubernetes message.
    pub fn one_line(&self) -> String {
        format!("{}: {}; {}", self.code, self.cause, self.cure)
    }

    /// Derived from the code, because only code, cause and cure cross the control socket.
    pub fn kind(&self) -> FailureKind {
        match self.code.split_once('.') {
            Some(("host", _)) => FailureKind::Host,
            Some(("persist", _)) => FailureKind::Pins,
            Some(("system", _)) => FailureKind::Transient,
            Some(("policy", "unreadable") | ("guard", "table-full")) => FailureKind::Transient,
            _ => FailureKind::Request,
        }
    }

    pub fn exit_status(&self) -> u8 {
        match self.kind() {
            FailureKind::Host => EXIT_CANNOT_ENFORCE,
            _ => EXIT_FAILED,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cause, cure) = (printable(&self.cause), printable(&self.cure));
        write!(out, "error[{}]: {cause}\nhelp: {cure}", self.code)
    }
}

impl std::error::Error for Failure {}

/// Where the cause of a failure lies. Callers choose by it whether to retry, fall back or exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The kernel lacks a feature, or this process lacks privilege.
    Host,
    /// The BPF filesystem, or what is pinned there, is unusable.
    Pins,
    /// A retry may succeed, as after a shortage of descriptors.
    Transient,
    /// The request itself is wrong, such as an invalid policy.
    Request,
}

/// A failure that can last a while. It is logged only when it begins, changes and ends.
#[derive(Debug, Default)]
pub struct OngoingFailure {
    failure: Option<Failure>,
    is_quiet: bool,
}

impl OngoingFailure {
    /// One that is never logged.
    pub fn quiet() -> Self {
        Self {
            failure: None,
            is_quiet: true,
        }
    }

    pub fn set(&mut self, now: Option<Failure>) {
        match (&self.failure, &now) {
            _ if self.is_quiet => {}
            (before, Some(failure)) if *before != now => {
                tracing::error!("{}", printable(&failure.one_line()));
            }
            (Some(before), None) => tracing::info!("the problem [{}] has passed", before.code),
            _ => {}
        }
        self.failure = now;
    }

    pub fn get(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_decides_the_kind_and_the_exit_status() {
        for (code, kind, status) in [
            ("host.no-btf", FailureKind::Host, 3),
            ("persist.no-bpffs", FailureKind::Pins, 1),
            ("system.failed", FailureKind::Transient, 1),
            ("policy.unreadable", FailureKind::Transient, 1),
            ("guard.table-full", FailureKind::Transient, 1),
            ("policy.invalid-size", FailureKind::Request, 1),
            ("guard.running", FailureKind::Request, 1),
            ("workload.table-full", FailureKind::Request, 1),
            ("hostile.name", FailureKind::Request, 1),
            ("host", FailureKind::Request, 1),
        ] {
            let failure = Failure::new(code, "cause", "cure");
            assert_eq!(
                (failure.kind(), failure.exit_status()),
                (kind, status),
                "{code}"
            );
        }
    }

    #[test]
    fn an_error_keeps_its_code_or_gets_a_transient_one() {
        let wrapped = anyhow::Error::new(host::no_privilege()).context("loading");
        assert_eq!(Failure::from_error(&wrapped), host::no_privilege());
        let plain = Failure::from_error(&anyhow::anyhow!("out of descriptors"));
        assert_eq!(plain.kind(), FailureKind::Transient);
    }
}
