use std::{collections::BTreeSet, fs, os::unix::fs::symlink, path::Path};

use guard_common::verdict::Kind;
use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};

use super::*;
use crate::identity::locate;
use crate::policy::{
    self,
    pattern::Fault,
    tables::tests::{generate, naive},
};

const POLICIES: &str = "\
apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata: {name: agents}
spec:
  rules:
    - {name: own, paths: [/proc/self/pagemap], action: allow}
    - {name: process, paths: [/proc/*/a*], action: cap, maxBytes: 1KiB, message: Too long.}
  include: [baseline]
---
apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata: {name: trial}
spec:
  mode: audit
  rules:
    - {name: zero, paths: [/dev/zero, /dev/null], action: deny}
";

fn explained(path: &str) -> (String, Value) {
    let policies = policy::parse("p.yaml", POLICIES).unwrap().policies;
    let (explainer, path) = (Explainer::new(&policies).unwrap(), Path::new(path));
    let located = locate(path).unwrap();
    let outcomes = located.file.iter().flat_map(|it| explainer.outcomes(it));
    let answer = Answer::new(path, &located, Some(outcomes.collect()));
    (answer.to_string(), serde_json::to_value(&answer).unwrap())
}

fn found(path: impl AsRef<Path>) -> Result<String, Fault> {
    let located = locate(path.as_ref()).unwrap();
    located.file.map(|file| file.to_string())
}

#[test]
fn the_answer_names_the_rule_its_limits_and_its_place() {
    let (text, json) = explained("/proc/self/auxv");
    assert_eq!(
        json,
        json!({
            "file": "/proc/self/auxv", "path": "/proc/self/auxv", "action": "cap",
            "policy": "agents", "rule": "process", "enforced": true, "counted": false,
            "limits": {"maxBytes": 1024}, "pattern": "/proc/*/a*", "place": "p.yaml:7",
            "message": "Too long.",
        })
    );
    for part in ["maxBytes 1KiB", "not counted", "p.yaml:7", "Too long."] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn the_strictest_enforced_rule_comes_first() {
    for (path, expected) in [
        ("/proc/self/pagemap", json!(["allow", "agents", "own"])),
        (
            "/proc/thread-self/pagemap",
            json!(["allow", "agents", "own"]),
        ),
        ("/proc/4194304/pagemap", json!(["cap", "agents", "pagemap"])),
        ("/dev/zero", json!(["cap", "agents", "endless-devices"])),
        ("/dev/null", json!(["deny", "trial", "zero"])),
        ("/dev/watchdog31", json!(["deny", "agents", "watchdog"])),
        ("/proc/version", json!(["allow", null, null])),
        ("/etc/passwd", json!(["allow", null, null])),
    ] {
        let (_, it) = explained(path);
        assert_eq!(
            json!([it["action"], it["policy"], it["rule"]]),
            expected,
            "{path}"
        );
    }
    let (text, json) = explained("/dev/zero");
    assert_eq!(json["also"][0]["enforced"], false);
    assert!(text.contains("also: deny, in audit mode"), "{text}");
}

#[test]
fn a_file_is_found_however_it_is_reached() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    for (name, target) in [
        ("zero", "/dev/zero"),
        ("proc", "/proc"),
        ("dangling", "/proc/4194304"),
        ("chain", "dangling/task/1"),
        ("loop", "loop"),
    ] {
        symlink(target, at(name)).unwrap();
    }
    fs::write(at("pagemap"), "").unwrap();
    for (typed, real) in [
        ("zero", "/dev/zero"),
        ("proc/self/root/proc/version", "/proc/version"),
        ("proc/mounts", "/proc/self/mounts"),
        ("proc/self/missing", "/proc/self/missing"),
        ("chain/mem", "/proc/4194304/task/1/mem"),
    ] {
        assert_eq!(found(at(typed)).as_deref(), Ok(real));
    }
    assert_eq!(found(at("pagemap")), Err(Fault::Foreign));
    assert_eq!(found(at("proc")), Err(Fault::Folder));
    for path in [at("loop"), "/sys/class/net/absent0/mtu".into()] {
        assert_eq!(locate(&path).unwrap_err().code, "explain.unresolved");
    }
}

#[test]
fn a_hostile_name_stays_text() {
    let (text, _) = explained("/proc/a\n\x1b[2J");
    assert!(text.starts_with(r"/proc/a\n\u{1b}[2J: allow"), "{text}");
}

proptest! {
    #![proptest_config(generate::config(1000))]

    #[test]
    fn explain_agrees_with_the_naive_matcher(
        policies in generate::policies(),
        targets in vec(generate::target(), 20),
    ) {
        let explainer = Explainer::new(&policies).unwrap();
        for (path, own) in targets {
            let Ok(file) = File::named(&path, own) else { continue };
            let decisions = explainer.decisions(&file);
            for policy in &policies {
                let (mut rules, mut expected) = (Vec::new(), Vec::new());
                for blocking in Blocking::ALL {
                    let deciders = naive::deciders(policy, &path, own, blocking);
                    for mode in [Mode::Enforce, Mode::Audit] {
                        let in_mode = deciders.iter().filter(|it| it.manner.mode == mode);
                        let mut limits: Vec<_> = in_mode.flat_map(|it| it.action.limits()).collect();
                        limits.sort_unstable();
                        limits.dedup_by(|later, kept| kept.0 == later.0 || kept.0 == Kind::Deny);
                        expected.extend(limits);
                    }
                    rules.extend(deciders);
                }

                let its = || decisions.iter().filter(|it| it.policy.name == policy.name);
                let limits: BTreeSet<_> = its().flat_map(|it| it.decider.action.limits()).collect();
                prop_assert_eq!(limits, BTreeSet::from_iter(expected), "{}", path);
                prop_assert_eq!(its().count() == 0, rules.is_empty(), "{}", path);
                prop_assert!(its().all(|it| rules.contains(&it.decider.rule)), "{}", path);
            }
        }
    }
}
