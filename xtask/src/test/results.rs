//! Counts test results while passing a run's output through, and prints the final table.

use std::{
    io::{self, Write},
    time::{Duration, Instant},
};

use anyhow::Result;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TestCounts {
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
}

impl TestCounts {
    /// Reads libtest's `test result: ok. 3 passed; 0 failed; 1 ignored; ...`.
    fn from_summary(line: &str) -> Option<Self> {
        let words: Vec<_> = line
            .strip_prefix("test result: ")?
            .split([' ', ';'])
            .collect();
        let before = |word| {
            words.windows(2).find(|pair| pair[1] == word)?[0]
                .parse()
                .ok()
        };
        Some(Self {
            passed: before("passed")?,
            failed: before("failed")?,
            skipped: before("ignored")?,
        })
    }

    fn add(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed += other.failed;
        self.skipped += other.skipped;
    }

    /// Makes sure that a run which crashed, or lost some of its `expected` tests, shows as failed.
    fn count_lost_as_failed(mut self, succeeded: bool, expected: usize) -> Self {
        self.failed += expected.saturating_sub(self.passed + self.failed + self.skipped);
        if !succeeded {
            self.failed = self.failed.max(1);
        }
        self
    }
}

/// Prints whole lines under a label, so that two runs can share the terminal.
pub struct Transcript<'a> {
    label: &'a str,
    line: Vec<u8>,
    counts: TestCounts,
}

impl<'a> Transcript<'a> {
    fn new(label: &'a str) -> Self {
        Self {
            label,
            line: Vec::new(),
            counts: TestCounts::default(),
        }
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        let line = String::from_utf8_lossy(&line);
        self.counts
            .add(TestCounts::from_summary(&line).unwrap_or_default());
        if !line.is_empty() {
            println!("[{}] {line}", self.label);
        }
    }
}

impl Write for Transcript<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            match byte {
                b'\n' => self.end_line(),
                _ => self.line.push(byte),
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.end_line();
        Ok(())
    }
}

pub struct RunResult {
    pub label: String,
    pub counts: TestCounts,
    took: Duration,
}

impl RunResult {
    /// `run` gets writers for its stdout and stderr, and returns whether it succeeded.
    pub fn record(
        label: String,
        expected: usize,
        run: impl FnOnce(&mut Transcript, &mut Transcript) -> Result<bool>,
    ) -> Result<Self> {
        let started = Instant::now();
        let mut out = Transcript::new(&label);
        let succeeded = run(&mut out, &mut Transcript::new(&label))?;
        Ok(Self {
            counts: out.counts.count_lost_as_failed(succeeded, expected),
            took: started.elapsed(),
            label,
        })
    }
}

/// Returns the totals.
pub fn print_table(results: &[RunResult]) -> TestCounts {
    let mut total = TestCounts::default();
    println!("\n{:<32}  passed  failed  skipped  seconds", "run");
    for result in results {
        let (counts, seconds) = (result.counts, result.took.as_secs());
        println!(
            "{:<32}{:>8}{:>8}{:>9}{seconds:>9}",
            result.label, counts.passed, counts.failed, counts.skipped
        );
        total.add(counts);
    }
    let (passed, failed, skipped) = (total.passed, total.failed, total.skipped);
    println!("\n{passed} passed, {failed} failed, {skipped} skipped");
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summaries_add_up_however_the_output_is_split() {
        let output = "test a ... ok\ntest result: ok. 3 passed; 0 failed; 1 ignored; 0 measured\n\
            test result: FAILED. 10 passed; 2 failed; 0 ignored; 0 measured\n";
        let mut transcript = Transcript::new("sample");
        for piece in output.as_bytes().chunks(7) {
            transcript.write_all(piece).unwrap();
        }
        assert_eq!(
            transcript.counts,
            TestCounts {
                passed: 13,
                failed: 2,
                skipped: 1
            }
        );
    }

    #[test]
    fn a_run_that_ends_without_a_summary_has_failed() {
        assert_eq!(
            TestCounts::default().count_lost_as_failed(true, 5).failed,
            5
        );
        assert_eq!(
            TestCounts::default().count_lost_as_failed(false, 0).failed,
            1
        );
    }
}
