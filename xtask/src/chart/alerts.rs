//! Runs the alerts' unit tests, and checks that every alert has them.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::helm::CHART;
use crate::{
    debian::PackageBundle,
    process::CommandExt,
    workspace::{self, read},
};

const TESTS: &str = "xtask/src/chart/alerts.test.yaml";

pub fn test() -> Result<()> {
    let alerts = format!("{CHART}/files/alerts.yaml");
    let bundle = PackageBundle::fetch("promtool")?;
    for arguments in [["check", "rules", &alerts], ["test", "rules", TESTS]] {
        bundle
            .command("promtool")?
            .args(arguments)
            .current_dir(workspace::root())
            .run()?;
    }

    let alerts: Value = serde_yaml::from_str(&read(&alerts)?)?;
    let tests: Value = serde_yaml::from_str(&read(TESTS)?)?;
    for rule in items(&alerts["groups"]).flat_map(|group| items(&group["rules"])) {
        let name = &rule["alert"];
        let has_case = |fires: bool| {
            (items(&tests["tests"]).flat_map(|test| items(&test["alert_rule_test"]))).any(|case| {
                case["alertname"] == *name && items(&case["exp_alerts"]).next().is_some() == fires
            })
        };
        ensure!(
            has_case(true) && has_case(false),
            "{TESTS} needs a case in which {name} fires, and one in which it does not"
        );
    }
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
