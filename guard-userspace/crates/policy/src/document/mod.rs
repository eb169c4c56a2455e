//! A policy in the shape that it is written in. These types write policies back out, and
//! generate the JSON Schema, in which their doc comments become descriptions.

mod write;

use std::borrow::Cow;

use guard_common::matcher::keys::MAX_VARIABLE_BYTES;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Serialize;

pub use self::write::{from_json, to_json};
use crate::{
    builtin::SET_NAMES,
    input_limits::{MAX_MESSAGE_CHARS, MAX_PATTERNS, MAX_SELECTORS, MAX_TASK_ENV_BYTES},
    model::{API_VERSION, Condition, ContainerSelector, KIND, Labels, Mode, PodSelector, When},
};

const WORD: &str = "^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$";
const SHARE: &str = r"^(auto|[0-9]{1,2}(\.[0-9]{1,2})? *%)$";

/// Which pseudo-files some workloads may read, and how much of them.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ReadPolicy {
    #[schemars(extend("enum" = [API_VERSION]))]
    api_version: &'static str,
    #[schemars(extend("enum" = [KIND]))]
    kind: &'static str,
    metadata: MetadataDocument,
    pub spec: SpecDocument,
}

#[derive(Serialize, JsonSchema)]
struct MetadataDocument {
    /// Names the policy in events. Unique among the policies that are loaded.
    #[schemars(length(max = 253), pattern("^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"))]
    name: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SpecDocument {
    /// `enforce` refuses reads; `audit` only reports them.
    #[schemars(default = "enforce", extend("enum" = Mode::ALL.map(Mode::name)))]
    mode: &'static str,
    /// Any one of these selects a process. Only `readguard exec --policy` can do without.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = MAX_SELECTORS))]
    workloads: Vec<SelectorDocument>,
    /// Processes that are taken out again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_SELECTORS))]
    exclude: Vec<SelectorDocument>,
    /// In a cluster, the labels that a node must have for the policy to apply on it.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    node_selector: Labels,
    /// The one environment variable that is copied into events, as `task`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_TASK_ENV_BYTES), pattern("^[A-Za-z0-9_.-]+$"))]
    task_env: Option<String>,
    /// The first rule that matches a file decides.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PATTERNS))]
    pub rules: Vec<RuleDocument>,
    /// Rules about what a process does, under `exec` and `attach`. Each replaces the included one of its name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = Condition::ALL.len()))]
    process_rules: Vec<ProcessRuleDocument>,
    /// Built-in rule sets, for files that none of `rules` matches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("items" = { "type": "string", "enum": SET_NAMES }))]
    pub include: Vec<String>,
}

fn enforce() -> &'static str {
    Mode::Enforce.name()
}

/// Exactly one way to select processes.
#[derive(Default, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
struct SelectorDocument {
    /// Given by `readguard exec --tag`, or by the label `readguard.dev/tag`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(WORD))]
    tag: Option<String>,
    /// A cgroup v2 path or glob. Its descendants are selected too.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^/.*[^/*?.]"))]
    cgroup: Option<String>,
    /// A program's name as invoked, or its absolute path. Its descendants are selected too.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^([^/*?]+|/[^*?]+)$"))]
    executable: Option<String>,
    /// `NAME` or `NAME=value`: a program that is started with that variable, and its descendants.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_VARIABLE_BYTES), pattern("^[A-Za-z0-9_.-]+(=[^*?]*)?$"))]
    env: Option<String>,
    /// A user's name or id: every process with that real user id. `workloads` may not have root.
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<UserValue>,
    /// A systemd service or scope, in whichever slice; `*` and `?` are wildcards.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[^/ ]+$"))]
    unit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    container: Option<ContainerSelector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<PodSelector>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RuleDocument {
    /// Names the rule in events. Unique within the policy.
    #[schemars(length(max = 63), pattern(WORD))]
    name: String,
    /// Pseudo-files, by where they conventionally live. `*` and `?` stay within a component; `**` spans them.
    #[schemars(length(min = 1, max = MAX_PATTERNS), inner(pattern("^/")))]
    paths: Vec<String>,
    /// `deny` fails the open with EACCES; `cap` fails reads with EFBIG once a limit is reached.
    #[schemars(extend("enum" = ["allow", "deny", "cap"]))]
    action: &'static str,
    /// The most that one open file may deliver.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_bytes: Option<SizeValue>,
    /// The longest unbroken run from offset 0. A reader that skips ahead is not counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_sequential: Option<SizeValue>,
    /// Trips once this much was delivered and the reader's memory has grown by as much.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_retained: Option<SizeValue>,
    /// The most that one run may read sequentially from all the files of one name.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_walked: Option<SizeValue>,
    /// Trips when a stream has used up this share of the memory that was left; with `auto`, all that fits.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(SHARE))]
    max_memory_share: Option<String>,
    /// Trips when a stream has used up this share of the free space where it is written; with `auto`, all that fits.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(SHARE))]
    max_disk_share: Option<String>,
    /// Trips when a stream has delivered this much, and its reader has written next to none of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_discarded: Option<SizeValue>,
    /// Denies only a read-only descriptor without O_NONBLOCK. `blockingRead` still lets it be opened.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = When::ALL.map(When::name)))]
    when: Option<&'static str>,
    /// A program that a denial spares, by its name as `ps -c` shows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 15), pattern(WORD))]
    except: Option<String>,
    /// The reader also gets SIGKILL.
    #[serde(skip_serializing_if = "Option::is_none")]
    kill: Option<bool>,
    /// Refusals are counted, but written as no event.
    #[serde(skip_serializing_if = "Option::is_none")]
    quiet: Option<bool>,
    /// With `audit` this rule only reports, and the rules after it decide.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = Mode::ALL.map(Mode::name)))]
    mode: Option<&'static str>,
    /// Shown with each event: why the files are dangerous, and what to do instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_MESSAGE_CHARS))]
    message: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProcessRuleDocument {
    /// Which rule it is. What is left out stays as in `baseline`.
    #[schemars(extend("enum" = Condition::ALL.map(Condition::name)))]
    name: &'static str,
    /// `false` drops the rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    enabled: Option<bool>,
    /// With `audit` it only writes an event.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = Mode::ALL.map(Mode::name)))]
    mode: Option<&'static str>,
    /// How long the condition must have lasted, such as `30s`. Not for `out-of-memory`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(r"^([0-9]+(\.[0-9]+)? *[a-z]+ *)+$"))]
    after: Option<String>,
    /// For `out-of-memory`: how much memory to keep free.
    #[serde(skip_serializing_if = "Option::is_none")]
    reserve: Option<SizeValue>,
    /// Shown with each event: what to do instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_MESSAGE_CHARS))]
    message: Option<String>,
}

#[derive(Serialize)]
struct SizeValue(String);

impl JsonSchema for SizeValue {
    fn schema_name() -> Cow<'static, str> {
        "SizeValue".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "anyOf": [{ "type": "integer" }, { "type": "string" }],
            "minimum": 1,
            "pattern": r"^([1-9][0-9]*( *[Bb])?|[0-9]+(\.[0-9]+)? *[KkMmGgTt]([Ii]?[Bb]|[Ii]))$",
        })
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum UserValue {
    Id(u32),
    Name(String),
}

impl JsonSchema for UserValue {
    fn schema_name() -> Cow<'static, str> {
        "UserValue".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "integer" }, { "type": "string" }], "minimum": 0 })
    }
}
