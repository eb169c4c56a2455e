//! Follows real pipelines, which pass on a fixed amount one step at a time.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use guard_linux::tree::ProcessTree;

use super::*;

const STEP: u64 = 1 << 20;
const STEPS: u64 = 8;

/// Reads `STEP` bytes for each line on stdin, passes them on with `put`, and answers on stderr.
const READER: &str = r#"
import os, socket, sys
def child(work):
    if os.fork() == 0:
        os.close(0)
        work()
        os._exit(0)
def drain(source):
    while source.recv(1 << 16): pass
zero, put = open("/dev/zero", "rb", buffering=0), sys.stdout.buffer.write
exec(sys.argv[1])
print(os.getpid(), file=sys.stderr, flush=True)
for _ in sys.stdin:
    put(zero.read(1 << 20))
    sys.stdout.flush()
    print(file=sys.stderr, flush=True)
"#;

#[derive(Debug)]
struct FlowSummary {
    /// The programs that have had at least half of the stream.
    holders: Vec<String>,
    stored: u64,
    passed_uncounted: u64,
    to_unknown: u64,
}

/// `setup` is Python, and `rest` is the rest of the reader's pipeline.
fn follow(setup: &str, rest: &str) -> FlowSummary {
    let dir = tempfile::tempdir().unwrap();
    let mut shell = Command::new("sh")
        .args([
            "-c",
            &format!(r#"python3 -c "$0" "$1" {rest}"#),
            READER,
            setup,
        ])
        .current_dir(&dir)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut replies = BufReader::new(shell.stderr.take().unwrap()).lines();
    let reader = Thread(replies.next().unwrap().unwrap().parse().unwrap());
    let (mut flow, mut commands) = (Flow::new(reader), shell.stdin.take().unwrap());
    for step in 1..=STEPS {
        writeln!(commands).unwrap();
        replies.next().unwrap().unwrap();
        await_sleep(&shell);
        flow.advance(reader, step * STEP).unwrap();
    }
    let stages = flow.stages();
    let holders = stages[1..]
        .iter()
        .filter(|it| it.keepable >= STEPS * STEP / 2);
    let seen = FlowSummary {
        holders: holders.map(|it| it.process.comm().unwrap()).collect(),
        stored: (stages.iter().flat_map(|it| it.filesystems()))
            .map(|it| it.grown / STEP)
            .sum(),
        passed_uncounted: flow.reader().passed_uncounted / STEP,
        to_unknown: flow.reader().to_unknown / STEP,
    };
    drop(commands);
    shell.wait().unwrap();
    seen
}

/// Once every stage sleeps, no byte is in transit. One scan can miss a stage waking another.
fn await_sleep(shell: &Child) {
    let is_asleep = || {
        thread::sleep(Duration::from_millis(10));
        let tree = ProcessTree::scan().unwrap();
        let stages = tree.descendants(shell.id().cast_signed());
        stages.iter().all(|it| matches!(it.state, 'S' | 'Z'))
    };
    assert!((0..3000).any(|_| is_asleep() && is_asleep()));
}

#[test]
fn a_pipeline_is_followed_as_far_as_the_bytes_go() {
    let seen = follow("", "| tee log | wc -c | cat");
    assert_eq!(seen.holders, ["tee", "wc"]);
    assert!(seen.stored >= STEPS - 2 && seen.to_unknown <= 1, "{seen:?}");
}

#[test]
fn a_shell_that_only_holds_the_pipe_is_skipped() {
    assert_eq!(follow("", "| (wc -c; :)").holders, ["wc"]);
}

#[test]
fn bytes_that_go_nowhere_reach_nobody() {
    for setup in ["put = len", "put = open('/dev/null', 'wb').write"] {
        let seen = follow(setup, "3>log | cat");
        assert!(seen.holders.is_empty(), "{setup}");
        assert_eq!(
            (seen.stored, seen.passed_uncounted, seen.to_unknown),
            (0, 0, 0)
        );
    }
}

#[test]
fn files_that_come_and_go_are_added_up() {
    assert!(follow("", "| split -b 300k").stored >= STEPS - 2);
}

#[test]
fn holes_count_as_passed_on() {
    let setup = "image = open('image', 'wb', buffering=0); put = lambda it: image.seek(len(it), 1)";
    assert_eq!(follow(setup, "").passed_uncounted, STEPS - 1);
}

#[test]
fn what_is_sent_is_followed_to_whoever_receives_it() {
    let unix = "ours, theirs = socket.socketpair()";
    let tcp = "server = socket.create_server(('127.0.0.1', 0))
ours = socket.create_connection(server.getsockname()); theirs = server.accept()[0]";
    for pair in [unix, tcp] {
        let setup = format!(
            "{pair}\nchild(lambda: (ours.close(), drain(theirs))); theirs.close(); put = ours.sendall"
        );
        let seen = follow(&setup, "");
        assert!(seen.passed_uncounted >= STEPS / 2, "{pair}");
        // Without `unix_diag`, the kernel names no peer.
        assert!(pair == unix || seen.holders.len() == 1, "{pair}");
    }
}
