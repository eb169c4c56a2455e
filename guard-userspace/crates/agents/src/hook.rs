//! `readguard hook`: replies to an agent with its refusals, for the model and for the person.

use std::{
    io::{self, Read, Write},
    ops::Range,
    path::Path,
    process, thread,
    time::{Duration, SystemTime},
};

use guard_events::digest::Digest;
use serde_json::json;

use crate::{context, protocol::HookInput, refusals};

/// Shorter than the timeout that `hook install` sets, past which an agent would show an error.
const DEADLINE: Duration = Duration::from_secs(3);
const MAX_INPUT_BYTES: u64 = 64 << 20;

/// On any error it prints nothing, so that it never breaks a tool call.
pub fn run_hook(state_dir: &Path) {
    let Some(input) = read_input().and_then(|bytes| HookInput::parse(&bytes)) else {
        return;
    };
    let digest = refusals::take_unreported(state_dir);
    let (for_model, for_person) = (context::render(&digest), context::for_person(&digest));
    if for_model.is_some() || for_person.is_some() {
        let _ = writeln!(
            io::stdout(),
            "{}",
            input.reply(for_model.as_deref(), for_person.as_deref())
        );
    }
}

/// For the Python package, whose tool calls overlap, so that none may take a refusal from another.
pub fn print_refusals(span: &Range<SystemTime>, state_dir: &Path) {
    let (mut events, mut digest) = (refusals::during(span, state_dir), Digest::default());
    events.iter().for_each(|event| digest.add(event));
    events.retain(|it| !it.is_only_for_model());
    let reply = json!({"refusals": events, "context": context::render_for_call(&digest)});
    let _ = writeln!(io::stdout(), "{}", guard_text::json(&reply));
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
