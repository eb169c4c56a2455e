//! Readers that are hard to see, and what a refusal does to them.

use std::{thread, time::Duration};

use serde_json::json;

use crate::{
    probe::{Descendant, Outcome, Plan, Probe, Request, Way},
    programs::Script,
    support::{
        Case, KIB, MIB, Role, Shared,
        events::{self, assert_has},
        host,
        policy::{PAGEMAP, ZERO},
        skip, wait_until,
    },
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(a_sleeper_is_caught_when_it_wakes),
        Case::new(any_thread_is_caught),
        Case::new(a_slow_reader_is_caught),
        Case::new(a_refusal_sticks_until_the_file_is_closed),
        Case::new(a_splice_into_a_hoarder_is_stopped),
        Case::new(a_walk_is_stopped),
        Case::new(one_large_read_of_each_file_is_stopped),
        Case::new(a_block_that_is_under_way_is_never_cut_short),
        Case::new(only_the_reading_thread_is_traced),
    ]
}

fn tracer_of(pid: u32) -> String {
    host::process_field(pid, "TracerPid").unwrap()
}

fn a_sleeper_is_caught_when_it_wakes() {
    let reader = Shared::guard().probe_in(Role::Baseline);
    thread::sleep(Duration::from_millis(1500));
    reader.assert_capped(PAGEMAP, MIB);
}

fn any_thread_is_caught() {
    let guard = Shared::guard();
    for descendant in [
        Descendant::Thread,
        Descendant::LastThread,
        Descendant::ExecFromThread,
    ] {
        let mut probe = guard.probe_in(Role::Enforced);
        probe.continue_in(descendant);
        probe.assert_capped("/proc/thread-self/pagemap", MIB);
        probe.assert_capped(ZERO, MIB);
    }
    let probe = guard.probe_in(Role::Enforced);
    let all = probe.ask(Request::ReadInThreads(
        probe.open(ZERO),
        Plan::STREAM.endless(),
        4,
    ));
    all.assert_is(Outcome::capped(MIB));
}

fn a_slow_reader_is_caught() {
    let reader = Shared::guard().probe_in(Role::Enforced);
    let zero = reader.open(ZERO);
    let refused = (0..400).find(|_| {
        thread::sleep(Duration::from_millis(25));
        reader.read(zero, Plan::once(64 * KIB)) == Outcome::capped(0)
    });
    assert!(refused >= Some(16), "{refused:?}");
}

fn a_refusal_sticks_until_the_file_is_closed() {
    let reader = Shared::guard().probe_in(Role::Baseline);
    let pagemap = reader.open(PAGEMAP);
    reader.assert_stopped(pagemap, Plan::STREAM, Outcome::capped(MIB));
    thread::sleep(Duration::from_secs(3));
    assert_eq!(reader.read(pagemap, Plan::SAMPLE), Outcome::capped(0));
    assert_eq!(reader.stream(ZERO), Outcome::STREAMED, "another file");
    reader.must(Request::Close(pagemap));
    wait_until("it to be let go", || {
        reader.sample(ZERO) == Outcome::SAMPLED && tracer_of(reader.pid) == "0"
    });
}

fn a_splice_into_a_hoarder_is_stopped() {
    if Probe::unguarded().read_file(ZERO, Plan::STREAM.by(Way::Splice)) != Outcome::STREAMED {
        skip("this kernel cannot splice /dev/zero");
    }
    let splice = format!(
        "import os\nzero, left = os.open('{ZERO}', 0), {}\nwhile left > 0: left -= os.splice(zero, 1, 65536)",
        host::available_memory() / 6
    );
    let script = Script::new(
        &["python3"],
        &format!("python3 -c \"{splice}\" | tail >/dev/null"),
    );
    let (finished, log) = script.guarded(Role::Shares);
    finished.says("File too large");
    assert_has(
        &log[0],
        json!({"limitKind": "maxMemoryShare", "comm": "python3"}),
    );
}

fn a_walk_is_stopped() {
    let walk = r"
import _thread, glob, time
for _ in range(50): _thread.start_new_thread(time.sleep, (999,))
for path in 100 * glob.glob('/proc/self/task/*/pagemap'):
    with open(path, 'rb', buffering=0) as file: file.read(1 << 19)
";
    let script = Script::new(&["python3"], "python3 walk.py").with_file("walk.py", walk);
    let (finished, log) = script.guarded(Role::Baseline);
    finished.exits(1).says("File too large");
    assert_has(events::only(&log), json!({"limitKind": "maxWalked"}));
}

fn one_large_read_of_each_file_is_stopped() {
    let program = "for _ in range(30): open('/proc/self/pagemap', 'rb').read(100 << 20)";
    let (finished, log) =
        Script::new(&["python3"], &format!("python3 -c \"{program}\"")).guarded(Role::Baseline);
    finished.exits(1).says("File too large");
    assert_has(events::only(&log), json!({"rule": "pagemap"}));
}

/// Interrupted, a read of this device returns what it has, and `dd` would go on to the next block.
fn a_block_that_is_under_way_is_never_cut_short() {
    let script = "dd if=/dev/urandom of=/dev/null bs=16M count=128";
    let (finished, _) = Script::new(&["dd"], script).guarded(Role::Enforced);
    finished
        .exits(1)
        .says("File too large")
        .says("+0 records in");
}

fn only_the_reading_thread_is_traced() {
    let program = r"
import os, threading, time
def tracer(thread): return [it.split()[1] for it in open(f'/proc/self/task/{thread.native_id}/status') if 'Tracer' in it]
def stream():
    file = open('/proc/self/pagemap', 'rb', buffering=0)
    try:
        for _ in range(8192): file.read(1 << 16)
    except OSError: print('reader', tracer(reader) != ['0'], 'others', tracer(sleeper), tracer(threading.main_thread()))
sleeper, reader = threading.Thread(target=time.sleep, args=(999,), daemon=True), threading.Thread(target=stream)
sleeper.start(); reader.start(); reader.join()
";
    let script = Script::new(&["python3"], "python3 main.py").with_file("main.py", program);
    script
        .guarded(Role::Baseline)
        .0
        .succeeds()
        .says("reader True others ['0'] ['0']");
}
