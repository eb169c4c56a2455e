//! `readguard hook`: collects the caller's refusals from whatever guards it, and replies with them.

use std::{
    io::{self, Read, Write},
    path::Path,
    process,
    sync::mpsc,
    thread,
    time::Duration,
};

use guard_control::{
    client::Client,
    protocol::{Reply, Request},
    run_socket::KeeperClient,
};
use guard_events::digest::Digest;

use crate::{context, protocol::HookInput};

/// Shorter than the timeout that `hook install` sets, past which an agent would show an error.
const DEADLINE: Duration = Duration::from_secs(3);
/// If the guard hangs, this leaves time to pass on the refusals already taken from an `exec`.
const GUARD_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_INPUT_BYTES: u64 = 64 << 20;

/// On any error it prints nothing, so that it never breaks a tool call.
pub fn run_hook(state_dir: &Path) {
    if let Some(input) = read_input().and_then(|bytes| HookInput::parse(&bytes))
        && let Some(text) = context::render(&take_unreported(state_dir))
    {
        let _ = writeln!(io::stdout(), "{}", input.reply(&text));
    }
}

/// Reads stdin to its end, as some agents insist. Also starts the timer that ends the process.
pub fn read_input() -> Option<Vec<u8>> {
    let _ = thread::Builder::new().spawn(|| {
        thread::sleep(DEADLINE);
        process::exit(0);
    });
    let (mut stdin, mut input) = (io::stdin().lock().take(MAX_INPUT_BYTES), Vec::new());
    stdin.read_to_end(&mut input).ok()?;
    (io::copy(stdin.get_mut(), &mut io::sink()).ok()? == 0).then_some(input)
}

/// The guard and each `exec` hand a refusal over only once.
fn take_unreported(state_dir: &Path) -> Digest {
    let ((sender, from_guard), state_dir) = (mpsc::channel(), state_dir.to_owned());
    let _ = thread::Builder::new().spawn(move || query_guard(&state_dir).map(|it| sender.send(it)));
    // Only the nearest `exec` is asked, because one further out may guard other agents too.
    let from_exec = KeeperClient::nearest().and_then(|exec| query(exec.client));
    (from_exec.into_iter())
        .chain(from_guard.recv_timeout(GUARD_TIMEOUT))
        .fold(Digest::default(), Digest::merge)
}

/// Presenting a ticket makes the kernel tell the guard our run, so this works from any namespace.
fn query_guard(state_dir: &Path) -> Option<Digest> {
    let mut guard = Client::try_connect(state_dir).ok()??;
    let Reply::Ticket(ticket) = guard.ask(&Request::Ticket).ok()? else {
        return None;
    };
    ticket.present();
    query(guard)
}

fn query(mut client: Client) -> Option<Digest> {
    match client.ask(&Request::Unreported).ok()? {
        Reply::Unreported(digest) => Some(digest),
        _ => None,
    }
}
