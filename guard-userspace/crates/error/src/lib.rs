//! Failures that reach the user: a stable code, the cause and the cure.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The exit status for an invalid policy or any other failure.
pub const FAILED: u8 = 1;
/// The exit status when this host cannot enforce, or privilege is missing.
pub const CANNOT_ENFORCE: u8 = 3;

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

    /// Gives any error a code, keeping the one that it has.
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

    pub fn blame(&self) -> Blame {
        match self.code.split_once('.') {
            Some(("host", _)) => Blame::Host,
            Some(("persist", _)) => Blame::Pins,
            Some(("system", _) | ("policy", "unreadable") | ("guard", "table-full")) => {
                Blame::Moment
            }
            _ => Blame::Request,
        }
    }

    pub fn exit_status(&self) -> u8 {
        if self.blame() == Blame::Host {
            CANNOT_ENFORCE
        } else {
            FAILED
        }
    }
}

/// Where the cause of a failure lies, which decides what is done about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// The kernel, or our privilege on it.
    Host,
    /// The BPF filesystem, or what is pinned there.
    Pins,
    /// Something that may pass, such as a lack of descriptors.
    Moment,
    /// What was asked for.
    Request,
}

/// Something that can be wrong for a while. It is logged when it begins, changes and ends.
#[derive(Debug, Default)]
pub struct Problem(Option<Failure>);

impl Problem {
    pub fn set(&mut self, now: Option<Failure>) {
        match (&self.0, &now) {
            (before, Some(failure)) if *before != now => {
                tracing::error!("{}", guard_text::printable(&failure.one_line()));
            }
            (Some(before), None) => tracing::info!("the problem [{}] has passed", before.code),
            _ => {}
        }
        self.0 = now;
    }

    pub fn get(&self) -> Option<&Failure> {
        self.0.as_ref()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cause, cure) = (
            guard_text::printable(&self.cause),
            guard_text::printable(&self.cure),
        );
        write!(out, "error[{}]: {cause}\nhelp: {cure}", self.code)
    }
}

impl std::error::Error for Failure {}
