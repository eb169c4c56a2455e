//! Collects the caller's refusals from whatever guards it.

use std::{path::Path, sync::mpsc, thread, time::Duration};

use guard_control::{
    client::Client,
    protocol::{Reply, Request},
    run_socket::Exec,
};
use guard_events::digest::Digest;

/// A guard that hangs must leave time to pass on what an `exec` has handed over.
const GUARD_PATIENCE: Duration = Duration::from_secs(2);

/// Each engine hands a refusal over once.
pub fn untold(state_dir: &Path) -> Digest {
    let ((answer, answered), state_dir) = (mpsc::channel(), state_dir.to_owned());
    let _ = thread::Builder::new().spawn(move || of_guard(&state_dir).map(|it| answer.send(it)));
    // An `exec` further out may guard other agents too.
    let of_exec = Exec::ours().and_then(|exec| take(exec.client));
    let all = of_exec
        .into_iter()
        .chain(answered.recv_timeout(GUARD_PATIENCE));
    all.fold(Digest::default(), Digest::merge)
}

/// The kernel says which run we are in, so this works from any namespace.
fn of_guard(state_dir: &Path) -> Option<Digest> {
    let mut guard = Client::try_connect(state_dir).ok()??;
    let Reply::Ticket(ticket) = guard.ask(&Request::Ticket).ok()? else {
        return None;
    };
    ticket.present();
    take(guard)
}

fn take(mut engine: Client) -> Option<Digest> {
    match engine.ask(&Request::Untold).ok()? {
        Reply::Untold(digest) => Some(digest),
        _ => None,
    }
}
