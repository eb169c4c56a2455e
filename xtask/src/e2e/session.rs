//! Runs scenarios in a guest, times them, and keeps the logs of those that fail.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{cargo, machine::Machine};

pub struct Session {
    machine: Machine,
    platform: &'static str,
    logs: PathBuf,
    outcomes: Vec<Outcome>,
}

struct Outcome {
    scenario: &'static str,
    has_passed: bool,
    took: Duration,
}

impl Session {
    /// `platform` names the script in `guest/`. The last run's logs are removed.
    pub fn new(machine: Machine, platform: &'static str) -> Result<Self> {
        let logs = cargo::target_dir().join("e2e").join(platform);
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

    /// Runs a command among the platform's functions.
    pub fn command(&mut self, command: &str, each_line: impl FnMut(&str)) -> Result<bool> {
        let script = format!(". /payload/guest/{}.sh; {command}", self.platform);
        self.machine.run(&script, each_line)
    }

    /// Tells whether it passed. An error means that the guest is gone.
    pub fn scenario(&mut self, scenario: &'static str) -> Result<bool> {
        let (start, mut checks) = (Instant::now(), String::new());
        let outcome = self.command(&format!("scenario {scenario}"), |line| {
            println!("{line}");
            checks.extend([line, "\n"]);
        });
        let has_passed = matches!(outcome, Ok(true));
        self.outcomes.push(Outcome {
            scenario,
            has_passed,
            took: start.elapsed(),
        });
        if !has_passed {
            self.keep_logs(scenario, &checks)?;
        }
        outcome.with_context(|| format!("the logs are in {}", self.logs.display()))
    }

    fn keep_logs(&mut self, scenario: &str, checks: &str) -> Result<()> {
        let folder = self.logs.join(scenario);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("checks.log"), checks)?;
        fs::copy(self.machine.console(), folder.join("console.log"))?;
        let mut system = String::new();
        // A guest that is gone has only its console to show.
        let _ = self.command("all_logs", |line| system.extend([line, "\n"]));
        Ok(fs::write(folder.join("system.log"), system)?)
    }

    pub fn summarise(&self) -> Result<()> {
        println!();
        for outcome in &self.outcomes {
            let verdict = if outcome.has_passed {
                "passed"
            } else {
                "FAILED"
            };
            println!(
                "{:<20} {verdict} {:>5} s",
                outcome.scenario,
                outcome.took.as_secs()
            );
        }
        ensure!(
            self.outcomes.iter().all(|outcome| outcome.has_passed),
            "the logs of what failed are in {}",
            self.logs.display()
        );
        println!("Every scenario that ran passed.");
        Ok(())
    }
}
