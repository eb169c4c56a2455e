//! What the chart must render, and what it must refuse, under one release of Helm.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::helm::{CHART, Helm};
use crate::{process::CommandExt, python, workspace};

/// Turns on every optional part.
const ALL_OPTIONS: [&str; 2] = [
    "--values",
    "deploy/helm/readguard/ci/all-options-values.yaml",
];
/// This package bundles Kubernetes' schemas, so it needs no network.
const VALIDATOR: &str = "kubernetes-validate==1.37.0";
const KUBERNETES: [&str; 2] = ["1.26", "1.37"];
/// Mistakes in the values that would silently change how a cluster is guarded, each with a word
/// that Helm's error must contain.
const REFUSED_VALUES: &[(&str, &str)] = &[
    ("mode=enforcing", "mode"),
    ("holdUnknown=soon", "holdUnknown"),
    ("holdUnknown=90m", "holdUnknown"),
    ("holdUnkown=10s", "holdUnkown"),
    ("policies.empty.mode=audit", "workloads"),
    ("policies.default.workloads[0].tag=agent", "defaultPolicy"),
    (
        "policies.a.workloads[0].tag=agent,policies.a.mod=audit",
        "mod",
    ),
    ("policies.a.workloads[0].pod.namespace=agents", "namespace"),
    (
        "policies.a.workloads[0].tag=agent,policies.a.rules[0].maxByte=1",
        "maxByte",
    ),
    ("policies.a.workloads.pod.namespace=agents", "workloads"),
    ("affinity.nodeAfinity.x=y", "nodeAfinity"),
    (
        "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerm[0].x=y",
        "nodeSelectorTerm",
    ),
    ("listenAddress=null", "listenAddress"),
    ("podMonitor=null", "missing property"),
    ("skipNodes.type=virtual-kubelet", "skipNodes"),
    ("image.repository=", "image.repository"),
    ("image.repository=host:5000/readguard:1", "image.tag"),
    ("networkPolicy.enable=true", "enable"),
];

pub fn run(helm: Helm, readguard: &Path) -> Result<()> {
    for values in [&[][..], &ALL_OPTIONS] {
        helm.on_chart("lint")?
            .args(["--strict", "--quiet"])
            .args(values)
            .run()?;
        let objects = render(helm, values)?;
        validate(&objects)?;
        check_virtual_nodes(&objects)?;
        let rendered = parse(&helm.on_chart("template")?.args(values).text()?)?;
        ensure!(
            pod_of(&rendered, "Job").is_err(),
            "a rendered chart would unload every node"
        );
        let policies = objects
            .iter()
            .filter(|object| object["kind"] == "ReadPolicy");
        Command::new(readguard)
            .arg("check")
            .arg(save(policies)?.path())
            .run()?;
    }
    // `helm upgrade --reuse-values` leaves out the values that the installed release lacked.
    let lacking = "skipNodes=null,openshift=null,privileged=null,networkPolicy=null";
    let objects = render(helm, &["--set", lacking])?;
    check_virtual_nodes(&objects)?;
    let context = &pod_of(&objects, "DaemonSet")?["containers"][0]["securityContext"];
    ensure!(
        context["privileged"] == true,
        "the guard has lost its privileges: {context}"
    );
    render(helm, &["--set", "image.repository=host:5000/readguard"])?;
    // A key whose children are all commented out is null.
    render(
        helm,
        &[
            "--set",
            "policies=null,podLabels=null,priorityClassName=null,affinity=null",
        ],
    )?;
    check_openshift(helm)?;
    for &(value, word) in REFUSED_VALUES {
        let outcome = helm.on_chart("template")?.args(["--set", value]).output()?;
        ensure!(
            !outcome.status.success() && String::from_utf8_lossy(&outcome.stderr).contains(word),
            "the chart does not refuse `--set {value}` for its `{word}`"
        );
    }
    Ok(())
}

/// Renders the chart with its uninstall hook, which Helm includes only when it has a cluster.
fn render(helm: Helm, arguments: &[&str]) -> Result<Vec<Value>> {
    let root = tempfile::tempdir()?;
    (Command::new("cp").current_dir(workspace::root()))
        .args(["--recursive", "--parents", CHART])
        .arg(root.path())
        .run()?;
    let hook = (root.path().join(CHART)).join("templates/uninstall-hook.yaml");
    fs::write(
        &hook,
        fs::read_to_string(&hook)?.replace("if lookup", "if list"),
    )?;
    let mut template = helm.on_chart("template")?;
    parse(&template.current_dir(&root).args(arguments).text()?)
}

fn parse(text: &str) -> Result<Vec<Value>> {
    let documents = serde_yaml::Deserializer::from_str(text);
    Ok(documents
        .map(Value::deserialize)
        .collect::<Result<_, _>>()?)
}

fn save<'a>(objects: impl Iterator<Item = &'a Value>) -> Result<NamedTempFile> {
    let file = NamedTempFile::with_suffix(".yaml")?;
    fs::write(
        &file,
        objects
            .map(|object| format!("---\n{object}\n"))
            .collect::<String>(),
    )?;
    Ok(file)
}

fn pod_of<'a>(objects: &'a [Value], kind: &str) -> Result<&'a Value> {
    let found = objects.iter().find(|object| object["kind"] == kind);
    Ok(&found.with_context(|| format!("there is no {kind}"))?["spec"]["template"]["spec"])
}

/// Validates against Kubernetes' own schemas, with any unknown key as an error.
fn validate(objects: &[Value]) -> Result<()> {
    let environment = python::venv(VALIDATOR)?;
    let mut plain = Vec::new();
    for name in ["deploy/cleanup.yaml", "deploy/preflight.yaml"] {
        plain.extend(parse(&workspace::read(name)?)?);
    }
    let custom = ["ReadPolicy", "PodMonitor", "PrometheusRule"];
    let is_built_in = |object: &&Value| {
        object["kind"]
            .as_str()
            .is_some_and(|kind| !custom.contains(&kind))
    };
    let file = save(objects.iter().chain(&plain).filter(is_built_in))?;
    for release in KUBERNETES {
        Command::new(environment.join("bin/kubernetes-validate"))
            .args(["--strict", "--quiet", "--kubernetes-version", release])
            .arg(file.path())
            .run()?;
    }
    Ok(())
}

fn check_virtual_nodes(objects: &[Value]) -> Result<()> {
    let nodes = &pod_of(objects, "DaemonSet")?["affinity"]["nodeAffinity"];
    let terms =
        nodes["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"].as_array();
    ensure!(
        terms.is_some_and(|terms| terms
            .iter()
            .all(|term| term.to_string().contains("fargate"))),
        "a guard can be placed on a virtual node: {nodes}"
    );
    Ok(())
}

fn check_openshift(helm: Helm) -> Result<()> {
    for (arguments, is_openshift) in [
        (&[][..], false),
        (&["--set", "openshift=true"], true),
        (&["--api-versions", "security.openshift.io/v1"], true),
    ] {
        let objects = render(helm, arguments)?;
        let has_scc = objects
            .iter()
            .any(|object| object.to_string().contains("securitycontextconstraints"));
        let hook_user = &pod_of(&objects, "Job")?["containers"][0]["securityContext"]["runAsUser"];
        ensure!(
            has_scc == is_openshift && hook_user.is_null() == is_openshift,
            "the SCC or the hook's user is wrong with {arguments:?}"
        );
    }
    Ok(())
}
