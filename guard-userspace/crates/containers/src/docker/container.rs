//! Builds a [`Workload`] from Docker's three views of a container: the list, an event, an inspection.

use guard_policy::model::Labels;

use super::api::{ContainerDetails, ContainerSummary};
use crate::workloads::model::{TAG_LABEL, Workload, WorkloadKind};

pub fn from_summary(summary: ContainerSummary) -> Workload {
    // A legacy link adds names such as `/web/db`.
    let name = (summary.names.iter().flatten())
        .map(|name| name.trim_start_matches('/'))
        .find(|name| !name.contains('/'));
    let mut container = new(
        summary.id,
        name.unwrap_or_default(),
        summary.image.unwrap_or_default(),
        summary.labels.unwrap_or_default(),
    );
    container.running = matches!(
        summary.state.as_deref(),
        Some("running" | "paused" | "stopping")
    );
    container
}

/// An event's attributes are the container's labels, with its name and image mixed in.
pub fn from_event(id: String, mut attributes: Labels) -> Workload {
    let name = attributes.remove("name").unwrap_or_default();
    let image = attributes.remove("image").unwrap_or_default();
    new(id, name.trim_start_matches('/'), image, attributes)
}

/// Adds what only an inspection has: the runtime, any label called `name` or `image`, and the
/// image's name once its tag points to a newer image.
pub fn add_details(container: &mut Workload, details: ContainerDetails) {
    container.runtime = details.host_config.and_then(|host| host.runtime);
    let config = details.config.unwrap_or_default();
    if let Some(image) = config.image {
        container.kind = WorkloadKind::Container { image };
    }
    if let Some(labels) = config.labels {
        container.labels = labels;
        container.owner = owner(&container.labels, &container.name);
    }
}

pub fn rename(container: &mut Workload, name: String) {
    container.owner = owner(&container.labels, &name);
    container.name = name;
}

fn new(id: String, name: &str, image: String, labels: Labels) -> Workload {
    Workload {
        id,
        owner: owner(&labels, name),
        name: name.to_owned(),
        labels,
        runtime: None,
        running: false,
        kind: WorkloadKind::Container { image },
    }
}

/// The Compose service, or else the tag: a container's own name is often random.
fn owner(labels: &Labels, name: &str) -> String {
    let compose = |part| labels.get(&format!("com.docker.compose.{part}"));
    match (compose("project"), compose("service")) {
        (Some(project), Some(service)) => format!("{project}/{service}"),
        _ => labels
            .get(TAG_LABEL)
            .map_or(name, String::as_str)
            .to_owned(),
    }
}
