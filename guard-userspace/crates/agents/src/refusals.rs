//! Collects the caller's refusals from whatever guards it.

use std::{
    ops::Range,
    path::Path,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, SystemTime},
};

use guard_control::{
    client::Client,
    protocol::{Reply, Request},
    run_socket::KeeperClient,
};
use guard_events::{digest::Digest, model, model::Event};

use crate::caller;

/// If the guard hangs, this leaves time to pass on the refusals already taken from an `exec`.
const GUARD_TIMEOUT: Duration = Duration::from_secs(2);

/// The guard and each `exec` hand a refusal over only once.
pub fn take_unreported(state_dir: &Path) -> Digest {
    let query = |client: &mut Client, _| match client.ask(&Request::Unreported).ok()? {
        Reply::Unreported(digest) => Some(digest),
        _ => None,
    };
    ask_both(state_dir, query).fold(Digest::default(), Digest::merge)
}

/// Those of the latest refusals that happened in a span of time, whoever has heard of them.
pub fn during(span: &Range<SystemTime>, state_dir: &Path) -> Vec<Arc<Event>> {
    let query = |client: &mut Client, is_guard| {
        client.send(if is_guard {
            &Request::RecentOfOwnRun
        } else {
            &Request::Recent
        });
        let mut events = Vec::new();
        while let Reply::Event(event) = client.receive().ok()? {
            events.push(event);
        }
        Some(events)
    };
    // Timestamps sort as text.
    let span = model::timestamp(span.start)..model::timestamp(span.end);
    let mut answers = ask_both(state_dir, query);
    let mut events = answers.next().unwrap_or_default();
    // Under the running guard, `exec` has copies of the guard's events.
    let others = Vec::from_iter(
        answers
            .flatten()
            .filter(|it| !events.iter().any(|known| is_same(known, it))),
    );
    events.extend(others);
    events.retain(|it| Digest::accepts(it) && span.contains(&it.time));
    events
}

fn is_same(one: &Event, other: &Event) -> bool {
    (&one.time, one.pid, &one.rule, one.count) == (&other.time, other.pid, &other.rule, other.count)
}

/// Asks the running guard, and the nearest `exec`. One further out may guard other agents too.
fn ask_both<T: Send + 'static>(
    state_dir: &Path,
    query: fn(&mut Client, bool) -> Option<T>,
) -> impl Iterator<Item = T> {
    let ((sender, from_guard), state_dir) = (mpsc::channel(), state_dir.to_owned());
    let ask_guard = move || {
        sender
            .send(query(&mut connect_as_own_run(&state_dir)?, true)?)
            .ok()
    };
    let _ = thread::Builder::new().spawn(ask_guard);
    let from_exec = KeeperClient::own().and_then(|mut exec| {
        let answer = query(&mut exec.client, false);
        (caller::pid().into_iter()).for_each(|it| exec.name_agent(it.cast_unsigned()));
        answer
    });
    from_exec
        .into_iter()
        .chain(from_guard.recv_timeout(GUARD_TIMEOUT))
}

/// Presenting a ticket makes the kernel tell the guard our run, so this works from any namespace.
fn connect_as_own_run(state_dir: &Path) -> Option<Client> {
    let mut guard = Client::try_connect(state_dir).ok()??;
    let Reply::Ticket(ticket) = guard.ask(&Request::Ticket).ok()? else {
        return None;
    };
    ticket.present();
    Some(guard)
}
