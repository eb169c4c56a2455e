//! Not one read gets through while the guard changes or dies.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{
    Case, Guard, Launch, ReadLoop, host, kernel,
    policy::{DENIED, ZERO, cap, deny},
    wait_until,
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(through_a_thousand_reloads),
        Case::dangerous(through_twenty_kills_and_restarts),
    ]
}

fn through_a_thousand_reloads() {
    let guard = Guard::start(&[]);
    let read_loop = ReadLoop::start(&guard, guard.probe());
    // The same verdicts, from tables that are laid out differently.
    let versions = [
        json!([
            deny("denied", DENIED),
            cap("zero", ZERO, "maxBytes", "1MiB")
        ]),
        json!([
            cap("devices", "/dev/*random", "maxBytes", "8MiB"),
            cap("less", ZERO, "maxBytes", "64KiB"),
            deny("wider", "/proc/ver*"),
        ]),
    ];
    let goal = guard.generation() + 1000;
    while guard.generation() < goal {
        for rules in versions.iter().cycle().take(50) {
            let logged = guard.process.stderr_size();
            guard.set_rules(rules.clone());
            guard.process.signal(Signal::HUP);
            wait_until("the reload to be logged", || {
                guard.process.stderr_size() > logged
            });
        }
    }
    read_loop.assert_nothing_got_through();
}

fn through_twenty_kills_and_restarts() {
    let before = kernel::all();
    let mut guard = Guard::start(&["--persist"]);
    let read_loop = ReadLoop::start(&guard, guard.probe());
    for _ in 0..20 {
        guard.kill();
        read_loop.await_more_attempts();
        guard.restart(host::readguard(), &["--persist"]);
    }
    read_loop.assert_nothing_got_through();

    guard.kill();
    guard.command("unload").finish().succeeds();
    kernel::await_return_to(&before);
}
