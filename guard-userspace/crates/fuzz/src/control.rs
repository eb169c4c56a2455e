//! A line on a control socket, which any user can send: it means the same when sent on, and what
//! is made of it is safe to show.

use std::sync::Arc;

use guard_control::protocol::{Reply, Request};
use guard_events::{digest::Digest, model::Event, render};
use guard_policy::{document, explain::Explainer};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{POLICIES, assert_printable};

pub fn run(input: &[u8]) -> bool {
    let (request, reply) = (decode(input), decode(input));
    let is_accepted = request.is_some() || reply.is_some();
    match request {
        Some(Request::Explain { file, .. }) => {
            assert_printable(&guard_text::json(
                &Explainer::in_force(&POLICIES).explain(&file),
            ));
        }
        Some(Request::NestedEvent(event)) => show(&Arc::from(event)),
        _ => {}
    }
    match reply {
        Some(Reply::Event(event)) => show(&event),
        Some(Reply::Unreported(digest)) => show_to_model(&Digest::default().merge(digest)),
        Some(Reply::Policies(documents)) => drop(document::from_json(&documents)),
        _ => {}
    }
    is_accepted
}

fn decode<T: Serialize + DeserializeOwned>(input: &[u8]) -> Option<T> {
    let message: T = serde_json::from_slice(input).ok()?;
    let line = guard_text::json(&message);
    assert!(!line.contains(guard_text::needs_escaping), "{line:?}");
    serde_json::from_str::<T>(&line).unwrap();
    let sent: Value = serde_json::from_str(&line).unwrap();
    let plain = serde_json::to_string(&message).unwrap();
    assert_eq!(sent, serde_json::from_str::<Value>(&plain).unwrap());
    Some(message)
}

fn show(event: &Arc<Event>) {
    for line in [render::sentence(event), render::json(event)] {
        assert_printable(&line);
        assert_eq!(line.matches('\n').count(), 1, "{line:?}");
    }
    let mut digest = Digest::default();
    digest.add(event);
    digest.add(event);
    show_to_model(&digest);
}

fn show_to_model(digest: &Digest) {
    let context = guard_agents::context::render(digest).unwrap_or_default();
    assert_printable(&context);
    assert!(context.chars().count() < 10_000);
}
