//! Whether a DaemonSet's pods belong on a node, by its labels. Taints come and go, so they do not count.

use guard_policy::model::Labels;
use serde::Deserialize;

use super::objects::Metadata;

#[derive(Deserialize)]
pub struct DaemonSet {
    pub metadata: Metadata,
    #[serde(default)]
    spec: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

#[derive(Deserialize)]
struct Requirement {
    key: String,
    operator: String,
    #[serde(default)]
    values: Vec<String>,
}

impl DaemonSet {
    /// In doubt, it does.
    pub fn covers(&self, node: &Metadata) -> bool {
        let pod = &self.spec["template"]["spec"];
        let required =
            &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let selector = Labels::deserialize(&pod["nodeSelector"]).unwrap_or_default();
        let terms = Vec::<Term>::deserialize(&required["nodeSelectorTerms"]).unwrap_or_default();
        let holds = |term: &Term| {
            (term.match_expressions.iter()).all(|it| it.holds(node.labels.get(&it.key)))
                && term
                    .match_fields
                    .iter()
                    .all(|it| it.holds(Some(&node.name)))
        };
        selector
            .iter()
            .all(|(key, value)| node.labels.get(key) == Some(value))
            && (terms.is_empty() || terms.iter().any(holds))
    }
}

impl Requirement {
    fn holds(&self, value: Option<&String>) -> bool {
        let number = |text: Option<&String>| text?.parse::<i64>().ok();
        let numbers = number(value).zip(number(self.values.first()));
        match self.operator.as_str() {
            "In" => value.is_some_and(|it| self.values.contains(it)),
            "NotIn" => value.is_none_or(|it| !self.values.contains(it)),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
            "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_must_meet_the_selector_and_one_whole_term() {
        let node = json!({"name": "n1", "labels": {"pool": "agents", "cores": "8"}});
        let node: Metadata = serde_json::from_value(node).unwrap();
        let label = |key, operator, value| json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]});
        let named =
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]});
        for (selector, terms, is_covered) in [
            (json!(null), json!(null), true),
            (
                json!({"pool": "agents"}),
                json!([label("type", "NotIn", "virtual")]),
                true,
            ),
            (json!({"pool": "web"}), json!(null), false),
            (json!({}), json!([label("pool", "NotIn", "agents")]), false),
            (json!({}), json!([label("cores", "Gt", "8"), named]), true),
            (json!({}), json!([label("cores", "Lt", "8")]), false),
        ] {
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            let pod = json!({"nodeSelector": selector, "affinity": {"nodeAffinity": required}});
            let daemon_set = DaemonSet {
                metadata: Metadata::default(),
                spec: json!({"template": {"spec": pod}}),
            };
            assert_eq!(daemon_set.covers(&node), is_covered, "{pod}");
        }
    }
}
