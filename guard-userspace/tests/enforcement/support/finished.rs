//! How a process ended, and what can be asserted about that.

use std::{fmt, os::unix::process::ExitStatusExt, process::ExitStatus};

use serde_json::Value;

pub struct Finished {
    pub status: ExitStatus,
    /// The largest resident set of the process or of a child that it waited for.
    pub peak_memory: u64,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self:?}");
        self
    }

    #[track_caller]
    pub fn dies_of(self, signal: i32) -> Self {
        assert_eq!(self.status.signal(), Some(signal), "{self:?}");
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?}: {self:?}"
        );
        self
    }

    /// Ends with `status`, an error of this stable code, and a cure. A code that ends
    /// in a dot stands for its whole family.
    #[track_caller]
    pub fn fails(self, status: i32, code: &str) -> Self {
        let end = if code.ends_with('.') { "" } else { "]" };
        self.exits(status)
            .says(&format!("[{code}{end}"))
            .says("help:")
    }

    /// Its stderr, without the watch engine's warning that it enforces the tests' rules late.
    pub fn warnings(&self) -> String {
        let lines = self.stderr.split_inclusive('\n');
        lines
            .filter(|line| !line.contains("can enforce these only late"))
            .collect()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

impl fmt::Debug for Finished {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}, peak memory {}", self.status, self.peak_memory)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            for line in text.lines().take(20) {
                write!(out, "\n  {name}: {:.300}", line.escape_debug().to_string())?;
            }
        }
        Ok(())
    }
}
