//! `rules`, `schema`, `completions`, `man`, and the behaviour that all commands share.

use std::{fs, io};

use serde_json::{Value, json};

use crate::support::{ScratchDir, check, event, named};

pub fn built_in(set: &str) -> Vec<Value> {
    let stdout = ScratchDir::new()
        .run(&format!("rules {set} --output json"))
        .clean();
    serde_json::from_value(serde_json::from_str::<Value>(&stdout).unwrap()["rules"].take()).unwrap()
}

#[test]
fn the_printed_sets_are_valid_policies() {
    assert_eq!(
        check(ScratchDir::new().run("rules").clean())
            .clean()
            .lines()
            .count(),
        2
    );
    assert_eq!(ScratchDir::new().run("rules nothing").status, Some(2));
}

#[test]
fn every_built_in_rule_explains_itself() {
    for rule in built_in("baseline").iter().chain(&built_in("strict")) {
        assert!(rule["message"].as_str().unwrap().ends_with('.'), "{rule}");
    }
}

#[test]
fn strict_is_baseline_with_three_rules_tightened() {
    let (baseline, strict) = (built_in("baseline"), built_in("strict"));
    let replaced: Vec<_> = baseline
        .iter()
        .filter(|rule| !strict.contains(rule))
        .collect();
    assert_eq!(
        replaced
            .iter()
            .map(|rule| &rule["name"])
            .collect::<Vec<_>>(),
        ["pagemap", "process-memory", "endless-devices"]
    );
    for rule in replaced {
        for path in rule["paths"].as_array().unwrap() {
            let has_path = |own: &&Value| own["paths"].as_array().unwrap().contains(path);
            assert_ne!(strict.iter().find(has_path).unwrap()["action"], "allow");
        }
    }
    assert_eq!(
        [&baseline[0]["maxSequential"], &baseline[0]["maxBytes"]],
        ["1MiB", "1GiB"]
    );
}

#[test]
fn the_resource_is_cluster_scoped_and_has_a_status() {
    let crd: Value = serde_yaml::from_str(&ScratchDir::new().run("schema --crd").clean()).unwrap();
    assert_eq!(crd["metadata"]["name"], "readpolicies.readguard.dev");
    assert_eq!(crd["spec"]["scope"], "Cluster");
    assert_eq!(
        crd["spec"]["versions"][0]["subresources"],
        json!({ "status": {} })
    );
    let schema: Value = serde_json::from_str(&ScratchDir::new().run("schema").clean()).unwrap();
    assert_eq!(schema["properties"]["spec"]["additionalProperties"], false);
}

#[test]
fn completions_and_man_pages_cover_the_commands() {
    let dir = ScratchDir::new();
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            dir.run(&format!("completions {shell}"))
                .clean()
                .contains("deny-warnings")
        );
    }
    dir.run("man pages/man1").clean();
    assert!(dir.path("pages/man1/readguard.1").exists());
    assert!(
        fs::read_to_string(dir.path("pages/man1/readguard-report.1"))
            .unwrap()
            .contains("suggest")
    );
    dir.run("man pages/man1/readguard.1")
        .assert_refused("man.unwritable");
}

#[test]
fn a_closed_pipe_is_a_quiet_exit() {
    let log: String = (0..500)
        .map(|index| event(json!({ "workload": index.to_string() })))
        .collect();
    let dir = ScratchDir::new().with("log", log);
    for args in [
        "rules",
        "schema",
        "completions bash",
        "report log",
        "report --output json log",
    ] {
        let (_, writer) = io::pipe().unwrap();
        let output = dir.command(args).stdout(writer).output().unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{args}: {output:?}"
        );
    }
}

#[test]
fn no_color_turns_colour_off() {
    let has_colour = |no_color| {
        let output = ScratchDir::new()
            .command("check -")
            .env("CLICOLOR_FORCE", "1")
            .env("NO_COLOR", no_color)
            .output();
        output.unwrap().stderr.contains(&0x1b)
    };
    assert!(has_colour("") && !has_colour("1"));
}

#[test]
fn a_fifo_is_explained_by_the_process_rules() {
    let spec = "workloads: [{ tag: t }]\nprocessRules: [{ name: agent-fifo, after: 5m }, { name: long-wait, enabled: false }]\ninclude: [baseline]";
    let dir = ScratchDir::new().with("p.yaml", named("p", spec));
    rustix::fs::mkfifoat(rustix::fs::CWD, dir.path("fifo"), rustix::fs::Mode::RWXU).unwrap();
    let printed = dir
        .run("explain --output json --policy p.yaml fifo")
        .clean();
    let rule = |name, after| json!({"policy": "p", "rule": name, "enforced": true, "after": after});
    assert_eq!(
        serde_json::from_str::<Value>(&printed).unwrap()["processRules"],
        json!([rule("search-fifo", "2s"), rule("agent-fifo", "5m")])
    );
}
