//! Tells a coding agent's model why a read was refused.
//!
//! An agent runs `readguard hook` after each tool call. The answer comes from the
//! engines' own records, and never from what the tool printed.

mod agent;
mod ask;
mod change;
mod command;
mod entries;
mod protocol;
pub mod running;
mod settings;
pub mod setup;
mod wording;

use std::{
    io::{self, Read, Write},
    path::Path,
    process, thread,
    time::Duration,
};

pub use self::agent::Agent;
use self::protocol::Message;

/// Under the time limit that `hook install` sets, past which an agent would show an error.
const DEADLINE: Duration = Duration::from_secs(3);
const MAX_MESSAGE_BYTES: u64 = 64 << 20;

/// Whatever goes wrong, it prints nothing, so that no tool call is the worse for it.
pub fn answer(state_dir: &Path) {
    if let Some(message) = take_message().and_then(|bytes| Message::parse(&bytes))
        && let Some(text) = wording::of(&ask::untold(state_dir))
    {
        let _ = writeln!(io::stdout(), "{}", message.reply(&text));
    }
}

/// Reads stdin to its end, as some agents insist, and ends the process if all takes too long.
pub fn take_message() -> Option<Vec<u8>> {
    let _ = thread::Builder::new().spawn(|| {
        thread::sleep(DEADLINE);
        process::exit(0);
    });
    let (mut stdin, mut message) = (io::stdin().lock(), Vec::new());
    (&mut stdin)
        .take(MAX_MESSAGE_BYTES)
        .read_to_end(&mut message)
        .ok()?;
    (io::copy(&mut stdin, &mut io::sink()).ok()? == 0).then_some(message)
}
