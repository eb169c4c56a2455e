//! However a policy was saved, it means the same.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::{ScratchDir, check, minimal, named};

const EVERYTHING: &str = include_str!("everything.yaml");

/// The policy as it was parsed. With no events, `report --suggest` prints it back unchanged.
fn parsed(text: impl AsRef<[u8]>) -> Value {
    let result = ScratchDir::new()
        .with("p.yaml", text)
        .run("report --suggest --output json --policy p.yaml -");
    assert_eq!(result.status, Some(0), "{}", result.stderr);
    serde_json::from_str::<Value>(&result.stdout).unwrap()["items"][0].take()
}

fn expected() -> Value {
    serde_yaml::from_str(EVERYTHING).unwrap()
}

#[test]
fn every_field_keeps_its_value() {
    assert_eq!(parsed(EVERYTHING), expected());
    assert_eq!(
        check(EVERYTHING).clean(),
        "ok: policy `everything` (p.yaml:1); its process rules hold only under `exec` and `attach`\n"
    );
}

#[test]
fn editors_and_shells_change_nothing() {
    let crlf = EVERYTHING.replace('\n', "\r\n");
    for text in [
        format!("\u{feff}{EVERYTHING}"),
        format!("\u{feff}---\r\n{crlf}"),
        format!("# comment\n\n---\n# another\n{EVERYTHING}---\n# nothing here\n"),
        format!("%YAML 1.2\n---\n{EVERYTHING}...\n"),
        EVERYTHING.trim_end().to_owned(),
    ] {
        assert_eq!(parsed(&text), expected(), "{text}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{crlf}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(parsed(utf16), expected());
}

#[test]
fn json_loads_however_it_is_laid_out() {
    let (compact, pretty) = (expected().to_string(), format!("{:#}", expected()));
    let escaped = compact.replace('/', "\\/").replace('😀', "\\ud83d\\ude00");
    for text in [pretty.replace("  ", "\t"), pretty, compact, escaped] {
        assert_eq!(parsed(&text), expected(), "{text}");
    }
}

#[test]
fn what_kubectl_prints_loads_as_it_is() {
    let mut object = expected();
    object["metadata"] = json!({
        "name": "everything", "uid": "1b4e28ba", "resourceVersion": "812", "generation": 2, "creationTimestamp": null,
        "annotations": { "kubectl.kubernetes.io/last-applied-configuration": format!("{}\n", expected()) },
        "managedFields": [{ "manager": "helm", "fieldsV1": { "f:spec": { ".": {}, "k:{\"type\":\"Valid\"}": {} } } }],
    });
    object["status"] =
        json!({ "observedGeneration": 2, "conditions": [{ "type": "Valid", "status": "True" }] });
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": [object], "metadata": { "resourceVersion": "" } });
    for printed in [object, list] {
        assert_eq!(parsed(serde_yaml::to_string(&printed).unwrap()), expected());
    }
}

#[test]
fn anchors_and_merge_keys_are_expanded() {
    let rules = "rules:\n- &cap { name: a, paths: [/dev/zero], action: cap, maxBytes: 1 kib }\n- { <<: *cap, name: b, paths: [/dev/full] }";
    let second =
        json!({ "name": "b", "paths": ["/dev/full"], "action": "cap", "maxBytes": "1KiB" });
    assert_eq!(parsed(named("p", rules))["spec"]["rules"][1], second);
}

#[test]
fn a_directory_is_read_in_order_without_hidden_or_other_files() {
    let dir = ScratchDir::new()
        .with("d/..data/b.yml", minimal("b"))
        .with("d/a.yaml", minimal("a1") + "---\n" + &minimal("a2"))
        .with("d/c.json", expected().to_string())
        .with("d/.a.yaml", "broken: [")
        .with("d/a.yaml~", "broken: [")
        .with("d/more.yaml/e.yaml", "broken: [");
    symlink("..data/b.yml", dir.path("d/b.yml")).unwrap();
    let stdout = dir.run("check d").clean();
    let names: Vec<_> = stdout
        .lines()
        .map(|line| line.split('`').nth(1).unwrap())
        .collect();
    assert_eq!(names, ["a1", "a2", "b", "everything"]);
}

#[test]
fn a_pipe_can_be_the_policy() {
    for args in ["check -", "check /dev/stdin"] {
        assert!(
            ScratchDir::new()
                .feed(args, EVERYTHING.as_bytes())
                .clean()
                .starts_with("ok: ")
        );
    }
}

#[test]
fn empty_input_is_never_taken_for_a_policy() {
    for text in [
        "",
        "# comment\n---\n",
        "apiVersion: v1\nkind: List\nitems: []\n",
    ] {
        check(text).assert_refused("policy.empty");
    }
    let dir = ScratchDir::new()
        .with("none/README", "")
        .with("cut/a.yaml", minimal("a"))
        .with("cut/b.yaml", "");
    dir.run("check none").assert_refused("policy.empty");
    dir.run("check cut").assert_refused("policy.empty");
    dir.run("check missing.yaml")
        .assert_refused("policy.unreadable");
}

#[test]
fn another_encoding_is_named_with_its_line() {
    let result = check([minimal("p").as_bytes(), b"# caf\xe9\n"].concat());
    result.assert_refused("policy.encoding");
    assert!(result.stderr.contains("p.yaml:7"), "{result:?}");
}
