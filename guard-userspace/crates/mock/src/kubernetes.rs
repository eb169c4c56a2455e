//! A Kubernetes API server on loopback: lists, watches, creates and merge patches.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    net::{SocketAddr, TcpListener},
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
};

use serde_json::{Value, json};

use super::http::{self, HttpRequest};

#[derive(Clone)]
pub struct MockApiServer {
    address: SocketAddr,
    shared: Arc<(Mutex<ApiState>, Condvar)>,
}

#[derive(Default)]
struct ApiState {
    /// By resource and name. Namespaces are ignored, so tests must use distinct names.
    objects: BTreeMap<(String, String), Value>,
    /// The change at index N made version N + 1.
    history: Vec<Revision>,
    /// A watch from a version before this one gets 410 Gone.
    compacted: usize,
    down: bool,
    /// The status and the `Retry-After` with which the next request is refused.
    refusal: Option<(u16, u32)>,
    /// Rises with each outage, which ends the open watches.
    outages: usize,
}

struct Revision {
    resource: String,
    /// The [`terms`] of the object before and after, if it existed.
    terms: [Option<Vec<String>>; 2],
    object: String,
}

/// The server is down until this is dropped.
pub struct Outage<'a>(&'a MockApiServer);

impl Drop for Outage<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        (state.down, state.compacted) = (false, state.history.len());
    }
}

impl MockApiServer {
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let cluster = Self {
            address: listener.local_addr()?,
            shared: Arc::default(),
        };
        let server = cluster.clone();
        http::serve(
            move || Ok(listener.accept()?.0),
            move |request, out| server.respond(&request, out),
        );
        Ok(cluster)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn put(&self, resource: &str, object: Value) {
        let name = text(&object["metadata"]["name"]).to_owned();
        self.state().write(resource, &name, Some(object));
        self.shared.1.notify_all();
    }

    pub fn delete(&self, resource: &str, name: &str) {
        self.state().write(resource, name, None);
        self.shared.1.notify_all();
    }

    pub fn all(&self, resource: &str) -> Vec<Value> {
        self.state().select(resource, &[]).cloned().collect()
    }

    /// Answers 503 until the result is dropped. Afterwards no older version can be watched.
    pub fn outage(&self) -> Outage<'_> {
        let mut state = self.state();
        (state.down, state.outages) = (true, state.outages + 1);
        self.shared.1.notify_all();
        Outage(self)
    }

    pub fn refuse_once(&self, status: u16, retry_after: u32) {
        self.state().refusal = Some((status, retry_after));
    }

    fn state(&self) -> MutexGuard<'_, ApiState> {
        self.shared.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn respond(&self, request: &HttpRequest, out: &mut dyn Write) -> io::Result<()> {
        let skipped = if request.path.starts_with("/apis/") {
            4
        } else {
            3
        };
        let parts: Vec<_> = request.path.split('/').skip(skipped).collect();
        let (resource, name) = match parts[..] {
            ["namespaces", _, resource] | [resource] => (resource, ""),
            ["namespaces", _, resource, name, ..] | [resource, name, ..] => (resource, name),
            [] => ("", ""),
        };
        let wanted: Vec<&str> = (["fieldSelector", "labelSelector"].iter())
            .filter_map(|&key| request.query.get(key))
            .flat_map(|selector| selector.split(','))
            .collect();
        let number = |key| request.query.get(key).and_then(|value| value.parse().ok());
        let mut state = self.state();
        if let Some((status, seconds)) = state.refusal.take() {
            return write!(
                out,
                "HTTP/1.1 {status} Mock\r\nRetry-After: {seconds}\r\n\r\nNot now.\n"
            );
        }
        let outcome = match request.method.as_str() {
            _ if state.down => Err(503),
            "GET" if request.query.contains_key("watch") => {
                return self.watch(
                    state,
                    resource,
                    &wanted,
                    number("resourceVersion").unwrap_or(0),
                    out,
                );
            }
            "GET" => Ok(state.list(
                resource,
                &wanted,
                number("continue").unwrap_or(0),
                number("limit"),
            )),
            "POST" => Ok(state.create(resource, request.body.clone())),
            _ => state.patch(resource, name, &request.body),
        };
        drop(state);
        self.shared.1.notify_all();
        match outcome {
            Ok(body) => http::reply(out, 200, &body),
            Err(code) => http::reply(out, code, &status(code)),
        }
    }

    fn watch<'a>(
        &'a self,
        mut state: MutexGuard<'a, ApiState>,
        resource: &str,
        wanted: &[&str],
        mut seen: usize,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        http::begin(out, 200)?;
        if seen < state.compacted {
            return writeln!(out, "{}", json!({"type": "ERROR", "object": status(410)}));
        }
        let outages = state.outages;
        while state.outages == outages {
            let Some(change) = state.history.get(seen) else {
                state = self
                    .shared
                    .1
                    .wait(state)
                    .unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            seen += 1;
            let selected = |terms: &Option<Vec<String>>| {
                change.resource == resource
                    && terms.as_ref().is_some_and(|terms| matches(terms, wanted))
            };
            let kind = match change.terms.each_ref().map(selected) {
                [false, false] => continue,
                [false, true] => "ADDED",
                [true, true] => "MODIFIED",
                [true, false] => "DELETED",
            };
            let line = format!("{{\"type\":\"{kind}\",\"object\":{}}}\n", change.object);
            drop(state);
            out.write_all(line.as_bytes())?;
            state = self.state();
        }
        Ok(())
    }
}

impl ApiState {
    fn write(&mut self, resource: &str, name: &str, new: Option<Value>) {
        let key = (resource.to_owned(), name.to_owned());
        let old = self.objects.remove(&key);
        let (terms, exists) = (
            [old.as_ref().map(terms), new.as_ref().map(terms)],
            new.is_some(),
        );
        let Some(mut object) = new.or(old) else {
            return;
        };
        object["metadata"]["resourceVersion"] = (self.history.len() + 1).to_string().into();
        self.history.push(Revision {
            resource: resource.to_owned(),
            terms,
            object: object.to_string(),
        });
        self.objects.extend(exists.then_some((key, object)));
    }

    fn select(&self, resource: &str, wanted: &[&str]) -> impl Iterator<Item = &Value> {
        (self.objects.iter())
            .filter(move |((kind, _), object)| kind == resource && matches(&terms(object), wanted))
            .map(|(_, object)| object)
    }

    fn list(&self, resource: &str, wanted: &[&str], from: usize, limit: Option<usize>) -> Value {
        let mut items: Vec<_> = self.select(resource, wanted).skip(from).collect();
        let limit = limit.filter(|&limit| limit < items.len());
        items.truncate(limit.unwrap_or(usize::MAX));
        let next = limit
            .map(|limit| (from + limit).to_string())
            .unwrap_or_default();
        json!({"metadata": {"resourceVersion": self.history.len().to_string(), "continue": next}, "items": items})
    }

    fn create(&mut self, resource: &str, object: Value) -> Value {
        let name = (object["metadata"]["name"].as_str())
            .map_or(self.history.len().to_string(), Into::into);
        self.write(resource, &name, Some(object.clone()));
        object
    }

    fn patch(&mut self, resource: &str, name: &str, patch: &Value) -> Result<Value, u16> {
        let mut object = self
            .objects
            .get(&(resource.into(), name.into()))
            .ok_or(404u16)?
            .clone();
        let expected = &patch["metadata"]["resourceVersion"];
        if !expected.is_null() && *expected != object["metadata"]["resourceVersion"] {
            return Err(409);
        }
        merge(&mut object, patch);
        self.write(resource, name, Some(object.clone()));
        Ok(object)
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Every label and field selector that the object matches.
fn terms(object: &Value) -> Vec<String> {
    let labels = object["metadata"]["labels"]
        .as_object()
        .into_iter()
        .flatten();
    (labels.flat_map(|(key, value)| [key.clone(), format!("{key}={}", text(value))]))
        .chain([
            format!("metadata.name={}", text(&object["metadata"]["name"])),
            format!("spec.nodeName={}", text(&object["spec"]["nodeName"])),
            format!("status.phase={}", text(&object["status"]["phase"])),
        ])
        .collect()
}

fn matches(terms: &[String], wanted: &[&str]) -> bool {
    wanted
        .iter()
        .all(|wanted| terms.contains(&wanted.replace("!=", "=")) != wanted.contains("!="))
}

fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else {
        return target.clone_from(patch);
    };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in fields {
        match (value, target.as_object_mut()) {
            (Value::Null, Some(target)) => _ = target.remove(key),
            _ => merge(&mut target[key], value),
        }
    }
}

fn status(code: u16) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "message": "refused by the mock"})
}
