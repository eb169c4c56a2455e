//! Runs scenarios in a guest, times them, and keeps the logs of those that fail.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{machine::Machine, workspace};

pub struct ScenarioRunner {
    machine: Machine,
    platform: String,
    logs: PathBuf,
    outcomes: Vec<ScenarioResult>,
}

struct ScenarioResult {
    scenario: String,
    passed: bool,
    took: Duration,
}

impl ScenarioRunner {
    /// `platform` names the script in `guest/`. The last run's logs are removed.
    pub fn new(machine: Machine, platform: String) -> Result<Self> {
        let logs = workspace::target_dir().join("e2e").join(&platform);
        if logs.exists() {
            fs::remove_dir_all(&logs)?;
        }
        Ok(Self {
            machine,
            platform,
            logs,
            outcomes: Vec::new(),
        })
    }

    /// Runs a command in a shell that has sourced the platform's script.
    pub fn command(&mut self, command: &str, each_line: impl FnMut(&str)) -> Result<bool> {
        let script = format!(". /payload/guest/{}.sh; {command}", self.platform);
        self.machine.run(&script, each_line)
    }

    /// Returns whether the scenario passed. An error means that the guest is gone.
    pub fn scenario(&mut self, scenario: &str) -> Result<bool> {
        let (start, mut checks) = (Instant::now(), String::new());
        let outcome = self.command(&format!("scenario {scenario}"), |line| {
            println!("{line}");
            checks.extend([line, "\n"]);
        });
        let passed = matches!(outcome, Ok(true));
        self.outcomes.push(ScenarioResult {
            scenario: scenario.to_owned(),
            passed,
            took: start.elapsed(),
        });
        if !passed {
            self.keep_logs(scenario, &checks)?;
        }
        outcome.with_context(|| format!("the logs are in {}", self.logs.display()))
    }

    fn keep_logs(&mut self, scenario: &str, checks: &str) -> Result<()> {
        let dir = self.logs.join(scenario);
        fs::create_dir_all(&dir)?;
        fs::write(dir.join("checks.log"), checks)?;
        fs::copy(self.machine.console(), dir.join("console.log"))?;
        let mut system = String::new();
        // A guest that is gone has only its console to show.
        let _ = self.command("all_logs", |line| system.extend([line, "\n"]));
        Ok(fs::write(dir.join("system.log"), system)?)
    }

    pub fn summarise(&self) -> Result<()> {
        println!();
        for outcome in &self.outcomes {
            let verdict = if outcome.passed { "passed" } else { "FAILED" };
            let seconds = outcome.took.as_secs();
            println!("{:<20} {verdict} {seconds:>5} s", outcome.scenario);
        }
        ensure!(
            self.outcomes.iter().all(|outcome| outcome.passed),
            "the logs of what failed are in {}",
            self.logs.display()
        );
        println!("Every scenario that ran passed.");
        Ok(())
    }
}
