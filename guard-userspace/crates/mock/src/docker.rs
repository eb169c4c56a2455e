//! A mock of Docker's API on a unix socket: a list, inspections and the event stream.

use std::{
    io::{self, Write},
    os::unix::net::UnixListener,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
};

use serde_json::{Value, json};

use super::http::{self, HttpRequest};

#[derive(Clone, Default)]
pub struct MockDocker(Arc<Mutex<DockerState>>);

#[derive(Default)]
struct DockerState {
    /// As an inspection shows them.
    containers: Vec<Value>,
    /// Events since the last restart, replayed to a client that asks with `since`.
    events: Vec<String>,
    clients: Vec<mpsc::Sender<String>>,
}

impl MockDocker {
    pub fn listen(&self, socket: &Path) -> io::Result<()> {
        let (listener, server) = (UnixListener::bind(socket)?, self.clone());
        http::serve(
            move || Ok(listener.accept()?.0),
            move |request, out| server.respond(&request, out),
        );
        Ok(())
    }

    /// Records what became of a container, and sends the event.
    pub fn emit(&self, action: &str, container: &Value) {
        let mut state = self.state();
        state.containers.retain(|old| old["Id"] != container["Id"]);
        if !matches!(action, "destroy" | "remove") {
            state.containers.push(container.clone());
        }
        let mut attributes = container["Config"]["Labels"].clone();
        attributes["name"] = container["Name"].clone();
        attributes["image"] = container["Config"]["Image"].clone();
        let actor = json!({"ID": container["Id"], "Attributes": attributes});
        let event = format!(
            "{}\n",
            json!({"Type": "container", "Action": action, "Actor": actor})
        );
        state
            .clients
            .retain(|client| client.send(event.clone()).is_ok());
        state.events.push(event);
    }

    /// Ends the event streams, and comes back with these containers.
    pub fn restart(&self, containers: Vec<Value>) {
        *self.state() = DockerState {
            containers,
            ..DockerState::default()
        };
    }

    fn state(&self) -> MutexGuard<'_, DockerState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn respond(&self, request: &HttpRequest, out: &mut dyn Write) -> io::Result<()> {
        let mut state = self.state();
        let parts: Vec<_> = request.path.rsplit('/').collect();
        match parts[..] {
            ["json", "containers", ..] => {
                http::reply(out, 200, &state.containers.iter().map(summary).collect())
            }
            ["json", id, ..] => match state
                .containers
                .iter()
                .find(|container| container["Id"] == id)
            {
                Some(container) => {
                    let mut details = container.clone();
                    if !parts.contains(&"libpod") {
                        details["OCIRuntime"].take();
                    }
                    http::reply(out, 200, &details)
                }
                None => http::reply(out, 404, &json!({"message": "no such container"})),
            },
            _ => {
                let (client, events) = mpsc::channel();
                let past = request.query.get("since").map(|_| state.events.clone());
                state.clients.push(client);
                drop(state);
                http::begin(out, 200)?;
                (past.into_iter().flatten().chain(events))
                    .try_for_each(|event| out.write_all(event.as_bytes()))
            }
        }
    }
}

/// As Docker lists a container whose image's tag now points to a newer image: by the image's id.
fn summary(container: &Value) -> Value {
    json!({
        "Id": container["Id"],
        "Names": ["/web/link", format!("/{}", container["Name"].as_str().unwrap_or_default())],
        "Image": "sha256:0a",
        "Labels": container["Config"]["Labels"],
        "State": container["State"]["Status"],
    })
}
