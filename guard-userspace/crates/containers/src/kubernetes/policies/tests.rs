//! Tests which ReadPolicy objects come into force, with a fake compiler.

use std::cell::Cell;

use super::*;
use crate::workloads::fixtures;

/// `version` shows in the policy's `taskEnv`.
fn object(name: &str, version: i64) -> PolicyObject {
    let spec = json!({"workloads": [{"tag": "a"}], "include": ["baseline"], "taskEnv": format!("V{version}")});
    PolicyObject {
        name: name.into(),
        uid: format!("uid-{name}"),
        generation: version,
        spec: spec.to_string(),
        ..PolicyObject::default()
    }
}

fn invalid(name: &str, version: i64) -> PolicyObject {
    let rule = json!({"name": "r", "paths": ["/etc/passwd"], "action": "deny"});
    PolicyObject {
        spec: json!({"workloads": [{"tag": "a"}], "rules": [rule]}).to_string(),
        ..object(name, version)
    }
}

fn marked(object: PolicyObject, valid: bool, generation: i64) -> PolicyObject {
    let since = Some("then".into());
    PolicyObject {
        condition: Some(ValidCondition {
            valid,
            generation,
            since,
        }),
        ..object
    }
}

/// Stands in for the compiler: takes three policies, and none at version 99.
fn compile(policies: &[Policy]) -> Result<Vec<String>, Failure> {
    let name = |policy: &Policy| {
        format!(
            "{}{}",
            policy.name,
            policy.task_env.as_deref().unwrap_or("")
        )
    };
    let names: Vec<_> = policies.iter().map(name).collect();
    if names.len() > 3 || names.iter().any(|name| name.ends_with("V99")) {
        return Err(Failure::new("policy.too-complex", "no room", "simplify"));
    }
    Ok(names)
}

fn load(
    cluster: &mut ClusterPolicies,
    objects: impl IntoIterator<Item = PolicyObject>,
) -> Vec<String> {
    cluster.update(objects.into_iter().map(Arc::new).collect());
    cluster.resolve(&[], &Labels::new(), compile).unwrap()
}

fn problems(cluster: &ClusterPolicies) -> Vec<&str> {
    cluster.problems().map(|(name, _)| name).collect()
}

#[test]
fn an_invalid_version_leaves_the_last_good_one_even_on_a_new_node() {
    let mut cluster = ClusterPolicies::default();
    assert_eq!(
        load(&mut cluster, [object("a", 1), object("b", 1)]),
        ["aV1", "bV1"]
    );
    let last_valid_spec = cluster.status_patches().remove(0).valid_spec;
    let mut broken = [invalid("a", 2), object("b", 2), invalid("c", 1)];
    assert_eq!(load(&mut cluster, broken.clone()), ["aV1", "bV2"]);
    assert_eq!(problems(&cluster), ["a", "c"]);

    assert_eq!(cluster.status_patches()[0].valid_spec, None);

    broken[0].last_valid_spec = last_valid_spec;
    let mut restarted = ClusterPolicies::default();
    assert_eq!(load(&mut restarted, broken), ["aV1", "bV2"]);
    let problem = restarted.status_patches().remove(0).problem.unwrap();
    assert!(
        problem.contains("/etc/passwd") && !problem.contains(":1:"),
        "{problem}"
    );
}

#[test]
fn a_deleted_object_does_not_come_back_under_its_name() {
    let mut cluster = ClusterPolicies::default();
    load(&mut cluster, [object("a", 1)]);
    let recreated = PolicyObject {
        uid: "another".into(),
        ..invalid("a", 1)
    };
    assert!(load(&mut cluster, [recreated]).is_empty());
    assert!(load(&mut cluster, []).is_empty());
}

#[test]
fn a_damaged_status_is_ignored() {
    let damaged = PolicyObject {
        last_valid_spec: Some("{\"rules\":".into()),
        ..invalid("a", 2)
    };
    assert_eq!(
        load(&mut ClusterPolicies::default(), [damaged, object("b", 1)]),
        ["bV1"]
    );
}

#[test]
fn what_does_not_compile_affects_no_other() {
    let mut cluster = ClusterPolicies::default();
    load(
        &mut cluster,
        [object("x", 1), object("y", 1), object("z", 1)],
    );
    let crowded = [
        object("a", 1),
        object("x", 99),
        object("y", 2),
        object("z", 1),
    ];
    assert_eq!(load(&mut cluster, crowded), ["xV1", "yV2", "zV1"]);
    assert_eq!(problems(&cluster), ["a", "x"]);
    assert_eq!(
        load(&mut cluster, [object("a", 1), object("z", 1)]),
        ["aV1", "zV1"]
    );
    assert!(problems(&cluster).is_empty());
}

#[test]
fn one_bad_policy_in_many_takes_few_compilations() {
    let mut cluster = ClusterPolicies::default();
    cluster.update(
        (0..256)
            .map(|n| Arc::new(object(&format!("p{n}"), n)))
            .collect(),
    );
    let runs = Cell::new(0);
    let compiled = cluster.resolve(&[], &Labels::new(), |policies| {
        runs.set(runs.get() + 1);
        policies
            .chunks(1)
            .try_for_each(|one| compile(one).map(drop))
            .map(|()| policies.len())
    });
    assert_eq!((compiled, problems(&cluster)), (Ok(255), vec!["p99"]));
    assert!(runs.get() < 20, "{runs:?}");
}

#[test]
fn files_come_first_and_node_selectors_apply_to_both() {
    let mut cluster = ClusterPolicies::default();
    let gpu = PolicyObject {
        spec: json!({"nodeSelector": {"gpu": "yes"}, "include": ["baseline"]}).to_string(),
        ..object("gpu", 1)
    };
    cluster.update(vec![Arc::new(object("file", 1)), Arc::new(gpu)]);
    let files = [
        fixtures::policy("file", "workloads: [tag: a]"),
        fixtures::policy("arm", "nodeSelector: {arch: arm64}"),
    ];
    assert_eq!(
        cluster.resolve(&files, &Labels::new(), compile).unwrap(),
        ["file"]
    );
    let node = [("gpu".into(), "yes".into())].into();
    assert_eq!(
        cluster.resolve(&files, &node, compile).unwrap(),
        ["file", "gpu"]
    );
    assert_eq!(problems(&cluster), ["file"]);
}

#[test]
fn a_status_is_written_once_a_version() {
    let mut cluster = ClusterPolicies::default();
    load(&mut cluster, [object("a", 1)]);
    assert_eq!(cluster.status_patches().len(), 1);
    assert!(!cluster.update(vec![Arc::new(marked(object("a", 1), true, 1))]));
    assert_eq!(cluster.status_patches(), []);
    load(&mut cluster, [marked(object("a", 2), true, 1)]);
    assert_eq!(cluster.status_patches()[0].since.as_deref(), Some("then"));
    load(&mut cluster, [marked(invalid("a", 3), true, 2)]);
    assert_eq!(cluster.status_patches()[0].since, None);
}

#[test]
fn guards_that_disagree_do_not_fight() {
    let (mut roomy, mut full) = (ClusterPolicies::default(), ClusterPolicies::default());
    let others = ["x", "y", "z"].map(|name| marked(object(name, 1), true, 1));
    let with = |valid| marked(object("zz", 1), valid, 1);
    load(&mut full, others.clone().into_iter().chain([with(true)]));
    assert!(full.status_patches()[0].problem.is_some());
    load(&mut roomy, [with(false)]);
    assert_eq!(roomy.status_patches(), []);

    load(&mut full, [with(false)]);
    assert_eq!(full.status_patches()[0].problem, None);
    load(&mut full, [with(true)]);
    load(&mut full, [with(false)]);
    assert_eq!(full.status_patches(), []);
}
