//! Asking `doctor`.

use std::process::Command;

use serde_json::Value;

use super::host;
use crate::probe::Probe;

#[derive(Debug)]
pub struct DoctorOutput(pub Value);

impl DoctorOutput {
    /// Runs `doctor` in the probe's surroundings.
    #[track_caller]
    pub fn of(probe: Probe) -> Self {
        let is_root =
            host::process_field(probe.pid, "Uid").is_none_or(|ids| ids.starts_with("0\t"));
        let finished = probe.finish_as(
            Command::new(host::readguard())
                .args(["doctor", "--engine", "auto", "--output", "json"]),
        );
        let doctor = Self(finished.json());
        let exec_works = !is_root && !doctor.0["execEngine"].is_null();
        finished.exits(if doctor.can_enforce() || exec_works {
            0
        } else {
            3
        });
        for finding in doctor.0["findings"].as_array().unwrap() {
            let is_given =
                |field: &str| finding[field].as_str().is_some_and(|text| !text.is_empty());
            assert!(is_given("cause") && is_given("cure"), "{finding}");
        }
        doctor
    }

    pub fn can_enforce(&self) -> bool {
        self.0["canEnforce"].as_bool().unwrap()
    }

    pub fn codes(&self, severity: &str) -> Vec<&str> {
        let findings = self.0["findings"].as_array().unwrap().iter();
        findings
            .filter(|it| it["severity"] == severity)
            .map(|it| it["code"].as_str().unwrap())
            .collect()
    }
}
