//! The manual and the shipped policies stay true to the code.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    support::{ScratchDir, check, repository},
    tools::built_in,
};

/// The Markdown files at or beneath `path`.
fn pages(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|it| pages(&it.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn every_policy_in_the_manual_is_valid() {
    let mut checked = 0;
    for page in ["README.md", "docs"]
        .map(|it| pages(&repository().join(it)))
        .concat()
    {
        let text = fs::read_to_string(&page).unwrap();
        let blocks = text
            .split("```")
            .skip(1)
            .step_by(2)
            .filter_map(|block| block.strip_prefix("yaml\n"));
        for block in blocks.filter(|block| block.contains("kind: ReadPolicy")) {
            let result = check(block);
            assert_eq!(
                result.status,
                Some(0),
                "{}:\n{}",
                page.display(),
                result.stderr
            );
            checked += 1;
        }
    }
    assert!(checked >= 2);
}

#[test]
fn the_shipped_policies_pass_without_a_warning() {
    let dir = ScratchDir::new();
    let mut command = dir.command("check --deny-warnings policies policies/examples");
    let output = command.current_dir(repository()).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn every_command_has_an_example_and_a_place_in_the_manual() {
    let manual = fs::read_to_string(repository().join("docs/reference/commands.md")).unwrap();
    let dir = ScratchDir::new();
    let help = dir.run("--help").clean();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<_> = (listed.take_while(|line| !line.is_empty()))
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    assert!(commands.contains(&"run") && help.contains("Examples:"));
    for name in commands {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
        let help = dir.run(&format!("{name} --help")).clean();
        assert!(help.contains("Example"), "{name}");
    }
}

fn table(rules: &[Value]) -> String {
    let mut table =
        "| Rule | Files | Action | Why, and what to do instead |\n|---|---|---|---|\n".to_owned();
    for rule in rules {
        let text = |key: &str| rule[key].as_str().unwrap();
        let paths: Vec<_> = rule["paths"]
            .as_array()
            .unwrap()
            .iter()
            .map(|path| format!("`{}`", path.as_str().unwrap()))
            .collect();
        let keys = rule.as_object().unwrap().keys();
        let limits = keys.filter(|key| key.starts_with("max") || *key == "when");
        let limits: String = limits
            .map(|key| format!(", `{key}: {}`", text(key)))
            .collect();
        table += &format!(
            "| `{}` | {} | {}{limits} | {} |\n",
            text("name"),
            paths.join(", "),
            text("action"),
            text("message")
        );
    }
    table
}

#[test]
fn the_tables_of_built_in_rules_are_current() {
    let path = repository().join("docs/reference/built-in-rules.md");
    let written = fs::read_to_string(&path).unwrap();
    let baseline = built_in("baseline");
    let added: Vec<_> = built_in("strict")
        .into_iter()
        .filter(|rule| !baseline.contains(rule))
        .collect();
    let mut current = written.clone();
    for (set, rules) in [("baseline", baseline), ("strict", added)] {
        let marker = format!("<!-- generated from policies/{set}.yaml -->\n");
        let start = current.find(&marker).unwrap() + marker.len();
        let end = start + current[start..].find("<!-- end -->").unwrap();
        current.replace_range(start..end, &format!("\n{}\n", table(&rules)));
    }
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, current).unwrap();
    } else {
        assert_eq!(written, current, "run this test with UPDATE_DOCS=1");
    }
}

#[test]
fn the_manual_has_each_process_rule_with_its_time() {
    let page = fs::read_to_string(repository().join("docs/concepts/process-rules.md")).unwrap();
    let printed = ScratchDir::new()
        .run("rules baseline --output json")
        .clean();
    let rules = serde_json::from_str::<Value>(&printed).unwrap()["processRules"].take();
    assert_eq!(rules.as_array().unwrap().len(), 6);
    for rule in rules.as_array().unwrap() {
        let after = rule["after"]
            .as_str()
            .map_or(String::new(), |it| format!("`{it}` "));
        let row = format!("| `{}` | {after}|", rule["name"].as_str().unwrap());
        assert!(page.contains(&row), "{row}");
    }
}
