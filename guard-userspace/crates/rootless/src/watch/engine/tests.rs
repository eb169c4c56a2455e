//! Drives the engine by hand, to force an order of events that is rare in a real run.

use std::{
    fs::File,
    io::{self, Read, Seek},
    process::{Command, Stdio},
    thread,
};

use guard_engine::Scope;
use guard_linux::mark::AttachMark;
use procfs::process::Process;
use rustix::process::waitpid;

use super::*;

const POLICY: &str = "
apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata: {name: p}
spec:
  rules: [{name: r, paths: [/proc/*/pagemap], action: cap, maxSequential: 1MiB}]
";

fn attached_to(pid: Pid) -> WatchEngine {
    let policies = guard_policy::parse("test", POLICY).unwrap().policies;
    let run = CompiledRun::new(Scope::new(policies, "agent", false).unwrap(), 1).unwrap();
    let root = RunRoot::Attached {
        pid: Thread::from(pid).0,
        started: tree::live_stat(pid.as_raw_pid()).unwrap().starttime,
        mark: AttachMark::of_watcher(&Process::myself().unwrap().stat().unwrap()),
        replaces: None,
    };
    WatchEngine::new(Arc::new(run), root, None)
}

#[test]
fn a_read_that_ends_while_its_seized_reader_looks_idle_leaves_no_gap() {
    let mut pagemap = File::open("/proc/self/pagemap").unwrap();
    #[expect(clippy::zombie_processes, reason = "`waitpid` reaps it")]
    let mut dd = Command::new("dd")
        .args(["of=/dev/null", "bs=512", "count=4M"])
        .env("LC_ALL", "C")
        .stdin(pagemap.try_clone().unwrap())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let pid = Pid::from_child(&dd);
    let mut engine = attached_to(pid);
    let next_status = || waitpid(Some(pid), WAIT_ALL).unwrap().unwrap().1;
    assert!((0..5000).any(|_| {
        thread::sleep(TICK);
        pagemap.stream_position().unwrap() > 1 << 20
    }));
    engine.poll();
    assert!(engine.is_tracing());

    let first_stop = next_status();
    // This stands for the read that `dd` was in the middle of.
    pagemap.read_exact(&mut [0; 8]).unwrap();
    (engine.processes.values_mut()).for_each(|it| it.activity.sleep(false));
    assert!(engine.handle_wait_status(pid, first_stop));
    while engine.handle_wait_status(pid, next_status()) {}

    let printed = io::read_to_string(dd.stderr.take().unwrap()).unwrap();
    assert!(printed.contains("File too large"), "{printed}");
}
