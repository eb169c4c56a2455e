//! The API paths and object names that the client uses.

pub const NAMESPACES: &str = "/api/v1/namespaces";
pub const NODES: &str = "/api/v1/nodes";
pub const POLICIES: &str = "/apis/readguard.dev/v1alpha1/readpolicies";
pub const CONTROL: &str = "readguard-control";
pub const PAUSE: &str = "readguard-pause";
/// An annotation on a guard's own pod, once the guard has left nothing in the kernel.
pub const UNLOADED: &str = "readguard.dev/unloaded";
/// A key in a ReadPolicy's status: the spec that a guard enforces if it starts after a bad edit.
pub const LAST_VALID: &str = "lastValidSpec";

pub fn namespaced(namespace: &str, resource: &str) -> String {
    format!("{NAMESPACES}/{namespace}/{resource}")
}
