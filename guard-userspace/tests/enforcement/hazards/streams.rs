//! Endless streams that fill memory, or run for ever.

use serde_json::{Value, json};

use super::Memory;
use crate::support::{
    Case, Cgroup, MIB, Mount, Role, Scratch,
    events::assert_has,
    host::{self, Engine},
    scratch,
};

#[derive(Clone, Copy, Debug)]
pub enum Hoarder {
    Sort,
    Tail,
    Grep,
    PythonStdin,
    Harness,
    HarnessThroughWrappers,
    HexDump,
    Retrier,
    Tmpfs,
    FourSlurpers,
    LittleToSpare,
    NodeStreamingPagemap,
    WalkOverThreads,
    /// It copies its buffer to a larger one whenever that is full.
    Doubler,
    HarnessOverASocket,
    DumpInALaterStage,
    MemoryScanner,
    /// Its pipes hold more kernel memory than the cushion.
    BesideFullPipes,
}

pub const HOARDERS: [Hoarder; 13] = {
    use Hoarder::*;
    [
        Sort,
        Tail,
        Grep,
        PythonStdin,
        Harness,
        HarnessThroughWrappers,
        HexDump,
        Retrier,
        Tmpfs,
        FourSlurpers,
        LittleToSpare,
        NodeStreamingPagemap,
        WalkOverThreads,
    ]
};

#[derive(Clone, Copy, Debug)]
enum Spinner {
    Wc,
    Sha256sum,
    Jq,
    CatOfTrace,
}

fn with_and_without_limit<T: Copy>(rows: &[T]) -> impl Iterator<Item = (T, Memory)> {
    rows.iter()
        .flat_map(|&row| [(row, Memory::Limited), (row, Memory::Host)])
}

pub fn cases() -> Vec<Case> {
    use Spinner::*;
    let more = [
        Hoarder::Doubler,
        Hoarder::HarnessOverASocket,
        Hoarder::DumpInALaterStage,
        Hoarder::MemoryScanner,
        Hoarder::BesideFullPipes,
    ];
    Case::each(
        memory_is_left,
        with_and_without_limit(&HOARDERS).chain(more.map(|it| (it, Memory::Limited))),
    )
    .chain(Case::each(a_crowd_is_stopped, [48, 128]))
    .chain([
        Case::new(a_holder_in_another_cgroup_is_found),
        Case::new(the_device_rule_comes_before_the_last_resort),
    ])
    .chain(Case::each(
        it_ends,
        with_and_without_limit(&[Wc, CatOfTrace, Jq, Sha256sum]),
    ))
    .collect()
}

const CAPTURE: &str = "python3 -c 'import subprocess, sys
exit(subprocess.run(sys.argv[1:], capture_output=True).stderr.decode())'";
pub const SLURP: &str = r#"python3 -c 'open("/dev/zero", "rb").read()'"#;
/// A process that has had a child may be an agent.
const HOARD: &str = r#"import os
os.system("true")
zero, kept = os.open("/dev/zero", 0), []
while True: kept.append(os.read(zero, 1 << 20))"#;
const RETRY: &str = r#"python3 -c 'import time
zero, kept, failures = open("/dev/zero", "rb", buffering=0), [], []
while len(failures) < 200:
    try: kept.append(zero.read(1 << 20))
    except OSError as error: failures.append(error); time.sleep(0.1)
exit(str(failures[-1]))'"#;
const OVER_A_SOCKET: &str = r#"python3 -c 'import socket, subprocess, sys
ours, theirs = socket.socketpair()
tool = subprocess.Popen(sys.argv[1:], stdout=theirs); theirs.close()
text = b"".join(iter(lambda: ours.recv(1 << 16), b"")).decode()'"#;
/// Reads a process's memory as yara does, which faults in every untouched page.
const SCAN: &str = r#"python3 -c 'import ctypes, mmap
area = mmap.mmap(-1, 1 << 30)
memory = open("/proc/self/mem", "rb", buffering=0)
memory.seek(ctypes.addressof(ctypes.c_char.from_buffer(area)))
for _ in range(1024): memory.read(1 << 20)'"#;
const FULL_PIPES: &str = r#"python3 -c 'import fcntl, os
for _ in range(48):
    inlet = os.pipe()[1]
    fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, 1 << 20); os.write(inlet, bytes(1 << 20))
zero = os.open("/dev/zero", 0)
kept = list(iter(lambda: os.read(zero, 1 << 16), b""))'"#;
const NODE: &str = r#"node -e 'const kept = [];
require("fs").createReadStream("/proc/self/pagemap", { start: 0 }).on("data", it => kept.push(it))'"#;
const WALK: &str = r#"python3 -c 'import _thread, glob, time
_thread.stack_size(65536)
for _ in range(2000): _thread.start_new_thread(time.sleep, (9999,))
kept = []
for path in glob.glob("/proc/self/task/*/pagemap"):
    try: kept.append(open(path, "rb", buffering=0).read(1 << 20))
    except OSError as error: last = error
exit(str(last))'"#;

/// The program that it needs, its script, and the limit that should end it.
pub fn hoarding(
    hoarder: Hoarder,
    memory: Memory,
    tmpfs: &str,
) -> (&'static str, String, &'static str) {
    let piped = |sink: &str| format!("$GUARD sh -c \"cat /dev/zero | {sink} >/dev/null\"");
    let (program, script) = match hoarder {
        Hoarder::Sort => ("sort", piped("sort")),
        Hoarder::Tail => ("tail", piped("tail")),
        Hoarder::Grep => ("grep", piped("grep -a needle")),
        Hoarder::PythonStdin => (
            "python3",
            piped("python3 -c 'import sys; sys.stdin.read()'"),
        ),
        Hoarder::Harness => ("python3", format!("{CAPTURE} $GUARD cat /dev/zero")),
        Hoarder::HarnessThroughWrappers => {
            let wrapped = "bash -c 'echo /dev/zero | timeout 999 xargs cat; true'";
            ("python3", format!("{CAPTURE} $GUARD {wrapped}"))
        }
        Hoarder::HexDump => (
            "python3",
            format!("{CAPTURE} $GUARD basenc --base2msbf /dev/zero"),
        ),
        Hoarder::Retrier => ("python3", format!("$GUARD {RETRY}")),
        Hoarder::Tmpfs => ("cp", format!("$GUARD cp --sparse=never /dev/zero {tmpfs}")),
        Hoarder::FourSlurpers => (
            "python3",
            format!("for n in 1 2 3 4; do $GUARD {SLURP} & done; wait"),
        ),
        Hoarder::LittleToSpare => {
            let ballast = format!("fallocate -l {} {tmpfs}", memory.bytes() - 200 * MIB);
            ("python3", format!("{ballast}; $GUARD {SLURP}"))
        }
        Hoarder::Doubler => ("grep", "$GUARD grep -a needle /dev/zero".into()),
        Hoarder::HarnessOverASocket => ("python3", format!("{OVER_A_SOCKET} $GUARD cat /dev/zero")),
        Hoarder::DumpInALaterStage => (
            "python3",
            format!("{CAPTURE} $GUARD sh -c 'cat /dev/zero | basenc --base2msbf'"),
        ),
        Hoarder::MemoryScanner => ("python3", format!("$GUARD {SCAN}")),
        Hoarder::BesideFullPipes => ("python3", format!("$GUARD {FULL_PIPES}")),
        Hoarder::NodeStreamingPagemap => {
            return ("node", format!("$GUARD {NODE}"), "maxSequential");
        }
        Hoarder::WalkOverThreads => return ("python3", format!("$GUARD {WALK}"), "maxWalked"),
    };
    (program, script, "maxMemoryShare")
}

fn memory_is_left((hoarder, memory): (Hoarder, Memory)) {
    let dir = Scratch::new();
    let _tmpfs = Mount::tmpfs(&dir.path(""), c"size=100%");
    let (program, script, kind) = hoarding(hoarder, memory, &dir.path("file"));
    // Without a limit, the control would endanger the whole guest.
    if memory == Memory::Limited {
        let before = host::oom_kills();
        let control = memory.unguarded(&[program], &script);
        assert!(host::oom_kills() > before, "{control:?}");
        std::fs::remove_file(dir.path("file")).ok();
    }

    let (finished, log) = memory.guarded(&[program], &script);
    // With so little room, the stream's margin is as narrow as the last resort's. Either may act.
    let tight_file = match (hoarder, memory, host::engine()) {
        (Hoarder::LittleToSpare | Hoarder::FourSlurpers, ..) => Some("/dev/zero"),
        (Hoarder::MemoryScanner, Memory::Limited, Engine::Watch) => Some("/mem"),
        _ => None,
    };
    if let Some(file) = tight_file.filter(|_| log[0]["condition"] == "out-of-memory") {
        assert!(log[0]["path"].as_str().unwrap().ends_with(file), "{log:?}");
        assert_has(&log[0], json!({"killed": null}));
        finished.says("Cannot allocate memory");
        return print!("[by the last resort] ");
    }
    finished.says("ile too large");
    // Without a memory limit, these readers can reach `maxRetained: 1GiB` before the margin. Every
    // other must be stopped by a measurement.
    let is_backstop = memory == Memory::Host
        && matches!(hoarder, Hoarder::Retrier | Hoarder::FourSlurpers)
        && log[0]["limitKind"] == "maxRetained";
    let kind = if is_backstop { "maxRetained" } else { kind };
    assert_has(&log[0], json!({"limitKind": kind, "enforced": true}));
    let size = |field: &str| log[0][field].as_u64().unwrap_or(0) / MIB;
    print!(
        "[{} MiB read, {} of {} left] ",
        size("bytes"),
        size("left"),
        size("room")
    );
}

/// A pool of workers that all get their work at once. Each keeps what it reads.
fn a_crowd_is_stopped(count: usize) {
    // The watcher gets no more of a CPU than each of them. Emulation slows its system calls far
    // more than the filling of memory, so the readers are slowed to match.
    let work = if host::engine() == Engine::Watch {
        6_000
    } else {
        0
    };
    let program = format!(
        r#"$GUARD python3 -c 'import os, signal
(gate, opener), (reports, reporter), members = os.pipe(), os.pipe(), []
for _ in range({count}):
    if (member := os.fork()) == 0:
        os.close(opener); os.read(gate, 1)
        zero, kept = os.open("/dev/zero", 0), []
        try:
            while True: kept.append(os.read(zero, 1 << 16)); sum(range({work}))
        except OSError: os.write(reporter, b"."); os.close(reporter); signal.pause()
    members.append(member)
os.close(opener); os.close(reporter)
print(len(open(reports).read()), "refused")
for member in members: os.kill(member, signal.SIGKILL)'"#
    );
    let (memory, before) = (Memory::MiB(512), host::oom_kills());
    let until_a_kill = format!("while grep -qx 'oom_kill {before}' /proc/vmstat");
    let control = format!("{program} >/dev/null 2>&1 & {until_a_kill}; do sleep 1; done");
    memory.unguarded(&["python3"], &control);
    assert!(host::oom_kills() > before);
    let (finished, log) = memory.guarded(&["python3"], &program);
    // One that starts late has little room, and so a margin as narrow as the last resort's.
    let by_last_resort = |it: &&Value| it["condition"] == "out-of-memory" && it["killed"] == true;
    let killed = log.iter().filter(by_last_resort).count();
    assert!(killed <= count / 16, "{log:?}");
    // One may be refused just as it is killed.
    let says = |refused| finished.stdout.trim() == format!("{refused} refused");
    assert!((count - killed..=count).any(says), "{finished:?}");
}

fn a_holder_in_another_cgroup_is_found() {
    let other = Cgroup::new(&format!("/{}", scratch::unique()));
    other.limit_memory(200 * MIB);
    let entry = other.file("cgroup.procs");
    let script = format!(
        "$GUARD cat /dev/zero | sh -c 'echo $$ >{}; exec setpriv --reuid 65534 --regid 65534 --clear-groups tail' >/dev/null",
        entry.display()
    );
    let before = host::oom_kills();
    Memory::Host.unguarded(&[], &script);
    assert!(host::oom_kills() > before);
    Memory::Host.guarded(&[], &script).0.says("File too large");
}

/// A CPU limit makes the watcher late, so the last resort widens its margin as far as it goes.
fn the_device_rule_comes_before_the_last_resort() {
    let script = format!(
        r#"cd /sys/fs/cgroup; echo +cpu >cgroup.subtree_control
        trap 'echo -cpu >cgroup.subtree_control' EXIT
        echo 50000 100000 >.$(cut -d: -f3 /proc/self/cgroup)/cpu.max
        $GUARD sh -c 'for round in 1 2 3 4 5; do python3 -c "$0"; done' '{HOARD}'"#
    );
    let (finished, log) = Memory::Limited.guarded(&["python3"], &script);
    assert_eq!(
        finished.stderr.matches("File too large").count(),
        5,
        "{finished:?} {log:?}"
    );
}

fn it_ends((spinner, memory): (Spinner, Memory)) {
    const TRACING: &str = "cd /sys/kernel/tracing; trap 'echo 0 >events/enable' EXIT
        echo 1 >events/raw_syscalls/enable; echo 1 >events/kmem/enable";
    let (program, before, command) = match spinner {
        Spinner::Wc => ("wc", ":", "sh -c 'wc -c </dev/zero'"),
        Spinner::Sha256sum => ("sha256sum", "ln -s /dev/urandom notes", "sha256sum notes"),
        Spinner::Jq => ("jq", ":", "jq . /dev/zero"),
        Spinner::CatOfTrace => ("cat", TRACING, "cat trace >/dev/null"),
    };
    let control = memory.unguarded(&[program], &format!("{before}; timeout 10 {command}"));
    control.exits(124);

    let (role, kinds): (_, &[_]) = match spinner {
        Spinner::CatOfTrace => (Role::Baseline, &["maxBytes"]),
        // Emulated, the million calls that it takes to reach 4 GiB are supervised for an hour.
        _ if host::engine() == Engine::Seccomp => (Role::Streams, &["maxDiscarded"]),
        // Emulated, hashing 4 GiB takes minutes.
        Spinner::Sha256sum if !host::is_exact() => (Role::Streams, &["maxDiscarded"]),
        // Some releases drop the zeros, and others keep them as one long number.
        Spinner::Jq if memory == Memory::Host => (Role::Baseline, &["maxDiscarded", "maxRetained"]),
        Spinner::Jq => (Role::Baseline, &["maxDiscarded", "maxMemoryShare"]),
        _ => (Role::Baseline, &["maxDiscarded"]),
    };
    let script = format!("{before}; $GUARD {command}");
    let (finished, log) = memory.guarded_by(&[program], &script, |it| match spinner {
        Spinner::CatOfTrace => it.privileged().as_harness(role),
        _ => it.as_harness(role),
    });
    assert!(!finished.status.success(), "{finished:?}");
    assert_has(&log[0], json!({"enforced": true}));
    assert!(kinds.iter().any(|it| log[0]["limitKind"] == *it), "{log:?}");
}
