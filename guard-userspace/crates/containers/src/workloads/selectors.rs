//! Matches pods and containers against the selectors of the policies in force.

use guard_common::matcher::{policy_set::PolicySet, selection::Selection};
use guard_policy::model::{
    ContainerSelector, LabelExpression, Labels, Operator, PodSelector, Policy, Selector,
};
use wildmatch::WildMatch;

use super::model::{TAG_LABEL, Workload, WorkloadKind};

#[derive(Default)]
pub struct WorkloadSelectors(Vec<PolicySelectors>);

struct PolicySelectors {
    index: u32,
    name: String,
    workloads: Vec<Selector>,
    exclude: Vec<Selector>,
}

impl WorkloadSelectors {
    /// Takes each policy with its index in the kernel's table.
    pub fn new<'a>(policies: impl Iterator<Item = (u32, &'a Policy)>) -> Self {
        let entry = |(index, policy): (u32, &Policy)| PolicySelectors {
            index,
            name: policy.name.clone(),
            workloads: policy.workloads.clone(),
            exclude: policy.exclude.clone(),
        };
        Self(policies.map(entry).collect())
    }

    /// A pod has both its own tag and its namespace's.
    pub(super) fn selection(
        &self,
        workload: &Workload,
        namespace_tag: Option<&String>,
    ) -> Selection {
        let any = |selectors: &[Selector]| {
            (selectors.iter()).any(|selector| matches(selector, workload, namespace_tag))
        };
        Selection {
            include: self.policies_where(|entry| any(&entry.workloads)),
            exclude: self.policies_where(|entry| any(&entry.exclude)),
        }
    }

    /// Takes a workload out of every policy, whatever else would select it.
    pub(super) fn exemption(&self) -> Selection {
        Selection {
            include: PolicySet::EMPTY,
            exclude: self.policies_where(|_| true),
        }
    }

    pub(super) fn policies(&self) -> impl Iterator<Item = (u32, &str)> {
        (self.0.iter()).map(|entry| (entry.index, entry.name.as_str()))
    }

    fn policies_where(&self, wanted: impl Fn(&PolicySelectors) -> bool) -> PolicySet {
        let mut set = PolicySet::EMPTY;
        for entry in self.0.iter().filter(|entry| wanted(entry)) {
            set.insert(entry.index);
        }
        set
    }
}

fn matches(selector: &Selector, workload: &Workload, namespace_tag: Option<&String>) -> bool {
    match (selector, &workload.kind) {
        (Selector::Tag(tag), _) => {
            workload.labels.get(TAG_LABEL) == Some(tag) || namespace_tag == Some(tag)
        }
        (Selector::Pod(selector), WorkloadKind::Pod(pod)) => {
            matches_pod(selector, &pod.namespace, &workload.labels)
        }
        (Selector::Container(selector), WorkloadKind::Container { image }) => {
            matches_container(selector, workload, image)
        }
        _ => false,
    }
}

pub fn has_labels(labels: &Labels, wanted: &Labels) -> bool {
    (wanted.iter()).all(|(key, value)| labels.get(key) == Some(value))
}

fn matches_pod(selector: &PodSelector, namespace: &str, labels: &Labels) -> bool {
    (selector.namespaces.is_empty() || selector.namespaces.iter().any(|name| name == namespace))
        && has_labels(labels, &selector.match_labels)
        && (selector.match_expressions.iter())
            .all(|expression| matches_expression(expression, labels))
}

fn matches_expression(expression: &LabelExpression, labels: &Labels) -> bool {
    let value = labels.get(&expression.key);
    let listed = value.is_some_and(|value| expression.values.contains(value));
    match expression.operator {
        Operator::In => listed,
        Operator::NotIn => !listed,
        Operator::Exists => value.is_some(),
        Operator::DoesNotExist => value.is_none(),
    }
}

fn matches_container(selector: &ContainerSelector, container: &Workload, image: &str) -> bool {
    has_labels(&container.labels, &selector.labels)
        && (selector.name.as_ref()).is_none_or(|glob| WildMatch::new(glob).matches(&container.name))
        && (selector.image.as_ref()).is_none_or(|glob| matches_image(glob, image))
}

/// Docker and Podman report an image as it was typed, so `python`, `python:latest` and
/// `docker.io/library/python:latest` must all count as one. A glob that has no
/// tag matches any.
fn matches_image(glob: &str, image: &str) -> bool {
    let glob = WildMatch::new(glob);
    let named = image
        .split_once('@')
        .map_or(image, |(named, _digest)| named);
    let (repository, tag) = (named.rsplit_once(':'))
        .filter(|(_, tag)| !tag.contains('/'))
        .unwrap_or((named, "latest"));
    let path = repository.strip_prefix("docker.io/").unwrap_or(repository);
    let short = path.strip_prefix("library/").unwrap_or(path);
    let full = match short.split_once('/') {
        None => format!("docker.io/library/{short}"),
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => short.to_owned(),
        Some(_) => format!("docker.io/{short}"),
    };
    glob.matches(image)
        || [short, &full]
            .into_iter()
            .any(|name| glob.matches(name) || glob.matches(&format!("{name}:{tag}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workloads::fixtures::*;

    fn selects(selector: &str, workload: &Workload) -> bool {
        let selectors = selectors(&[&format!("workloads: [{selector}]")]);
        selectors.selection(workload, None).include.contains(1)
    }

    #[test]
    fn every_part_of_a_pod_selector_must_match() {
        let pod = pod(1, "agents", &[("app", "kagent")]);
        let expression = |text: &str| format!("matchExpressions: [{{{text}}}]");
        for (parts, expected) in [
            ("namespaces: [web, agents]".to_owned(), true),
            ("namespaces: [web]".to_owned(), false),
            ("matchLabels: {app: kagent}".to_owned(), true),
            ("matchLabels: {app: kagent, tier: a}".to_owned(), false),
            (
                "namespaces: [web], matchLabels: {app: kagent}".to_owned(),
                false,
            ),
            (
                expression("key: app, operator: In, values: [a, kagent]"),
                true,
            ),
            (
                expression("key: tier, operator: In, values: [kagent]"),
                false,
            ),
            (
                expression("key: app, operator: NotIn, values: [kagent]"),
                false,
            ),
            (expression("key: tier, operator: NotIn, values: [a]"), true),
            (expression("key: app, operator: Exists"), true),
            (expression("key: tier, operator: Exists"), false),
            (expression("key: app, operator: DoesNotExist"), false),
            (expression("key: tier, operator: DoesNotExist"), true),
        ] {
            assert_eq!(
                selects(&format!("pod: {{{parts}}}"), &pod),
                expected,
                "{parts}"
            );
        }
    }

    #[test]
    fn every_part_of_a_container_selector_must_match() {
        let container = container(1, &[("team", "ml")]);
        for (parts, expected) in [
            ("name: 'sandbox-*'", true),
            ("name: 'sandbox-?'", true),
            ("name: sandbox", false),
            ("name: 'sandbox-*', image: node", false),
            ("image: python, labels: {team: ml}", true),
            ("labels: {team: web}", false),
        ] {
            let selector = format!("container: {{{parts}}}");
            assert_eq!(selects(&selector, &container), expected, "{parts}");
        }
    }

    #[test]
    fn only_a_tag_selects_both_pods_and_containers() {
        let labels = [("app", "a"), (TAG_LABEL, "agent")];
        let (pod, container) = (pod(1, "agents", &labels), container(1, &labels));
        assert!(!selects("container: {labels: {app: a}}", &pod));
        assert!(!selects("pod: {matchLabels: {app: a}}", &container));
        assert!(selects("tag: agent", &pod) && selects("tag: agent", &container));
        assert!(!selects("tag: other", &pod));
    }

    #[test]
    fn an_image_matches_however_it_was_typed() {
        for (glob, image, expected) in [
            ("python", "docker.io/library/python:3.12", true),
            ("python:latest", "python", true),
            ("python:3.*", "python:3.12@sha256:0a", true),
            ("docker.io/library/python", "python:3.12", true),
            ("example.com:5000/a", "example.com:5000/a:1", true),
            ("example.com/*", "example.com/team/agent:1", true),
            ("example.com", "example.com:5000/a", false),
            ("docker.io/library/*", "example.com/agent", false),
            ("python", "python-tools", false),
            ("python:3.11", "python:3.12", false),
        ] {
            assert_eq!(matches_image(glob, image), expected, "{glob} {image}");
        }
    }
}
