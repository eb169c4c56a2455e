//! Policies, and the harmless files that they are about.

use serde_json::{Value, json};

/// Denied by [`rules`].
pub const DENIED: &str = "/proc/version";
/// Denied by [`rules`] too, and endless.
pub const FULL: &str = "/dev/full";
/// A command that reads it until it is refused, and says nothing.
pub const READ_DENIED: &str = "head -c 64G /dev/full >/dev/null 2>&1";
pub const ZERO: &str = "/dev/zero";
pub const URANDOM: &str = "/dev/urandom";
pub const PAGEMAP: &str = "/proc/self/pagemap";
/// A seq file of proc, which [`rules`] caps at 512 bytes.
pub const MEMINFO: &str = "/proc/meminfo";
/// A seq file of sysfs, which [`rules`] caps at one byte.
pub const CPUS: &str = "/sys/devices/system/cpu/present";

/// One document of a policy file.
pub fn document(name: &str, spec: Value) -> String {
    let policy = json!({
        "apiVersion": "readguard.dev/v1alpha1",
        "kind": "ReadPolicy",
        "metadata": {"name": name},
        "spec": spec,
    });
    format!("---\n{}", serde_yaml::to_string(&policy).unwrap())
}

/// A policy that applies `rules` to `tag`, and is named after it.
pub fn for_tag(tag: &str, rules: Value) -> String {
    document(tag, json!({"workloads": [{"tag": tag}], "rules": rules}))
}

pub fn deny(name: &str, path: &str) -> Value {
    json!({"name": name, "paths": [path], "action": "deny"})
}

pub fn cap(name: &str, path: &str, limit: &str, size: &str) -> Value {
    json!({"name": name, "paths": [path], "action": "cap", limit: size})
}

/// The rules that most tests run under.
pub fn rules() -> Value {
    json!([
        deny("denied", DENIED),
        deny("limits", "/proc/*/limits"),
        deny("full", "/dev/full"),
        cap("zero", ZERO, "maxBytes", "1MiB"),
        cap("urandom", URANDOM, "maxBytes", "1MiB"),
        cap("pagemap", "/proc/*/pagemap", "maxBytes", "1MiB"),
        cap("meminfo", MEMINFO, "maxBytes", "512B"),
        cap("cpus", CPUS, "maxBytes", "1B"),
    ])
}
