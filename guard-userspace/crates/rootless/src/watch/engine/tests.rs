//! Drives the engine by hand, to force an order of events that is rare in a real run.

use std::{
    fs::File,
    io::{self, Read, Seek},
    process::{Child, Command, Stdio},
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
};

use guard_engine::Scope;
use guard_linux::mark::AttachMark;
use procfs::process::Process;
use rustix::{pipe::fcntl_setpipe_size, process::waitpid};

use super::*;

const POLICY: &str = "
apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata: {name: p}
spec:
  rules: [{name: r, paths: [/proc/*/pagemap], action: cap, maxSequential: 256KiB}]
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

/// `dd` is past the limit, and the engine has yet to see it.
///
/// It reads less than `baseline` allows, and waits for its pipe to be drained. So a readguard that
/// these tests run under leaves it alone.
struct Stream {
    pagemap: File,
    dd: Child,
    pid: Pid,
    engine: WatchEngine,
    _turn: MutexGuard<'static, ()>,
}

impl Stream {
    fn start() -> Self {
        // Two engines in one process have the same mark, so each would take the other's reader.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let mut pagemap = File::open("/proc/self/pagemap").unwrap();
        let dd = Command::new("dd")
            .args(["bs=512", "count=1536"])
            .env("LC_ALL", "C")
            .stdin(pagemap.try_clone().unwrap())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        fcntl_setpipe_size(dd.stdout.as_ref().unwrap(), 512 << 10).unwrap();
        let pid = Pid::from_child(&dd);
        let engine = attached_to(pid);
        assert!((0..5000).any(|_| {
            thread::sleep(TICK);
            pagemap.stream_position().unwrap() > 256 << 10
        }));
        Self {
            pagemap,
            dd,
            pid,
            engine,
            _turn,
        }
    }

    fn wait(&self) -> WaitStatus {
        waitpid(Some(self.pid), WAIT_ALL).unwrap().unwrap().1
    }

    fn assert_refused(mut self, mut status: WaitStatus) {
        let mut output = self.dd.stdout.take().unwrap();
        thread::spawn(move || io::copy(&mut output, &mut io::sink()));
        while self.engine.handle_wait_status(self.pid, status) {
            status = self.wait();
        }
        let printed = io::read_to_string(self.dd.stderr.take().unwrap()).unwrap();
        assert!(printed.contains("File too large"), "{printed}");
    }
}

#[test]
fn a_read_that_ends_while_its_seized_reader_looks_idle_leaves_no_gap() {
    let mut stream = Stream::start();
    stream.engine.poll();
    assert!(stream.engine.is_tracing());
    let stop = stream.wait();
    // This stands for the read that `dd` was in the middle of.
    stream.pagemap.read_exact(&mut [0; 8]).unwrap();
    (stream.engine.processes.values_mut()).for_each(|it| it.activity.sleep(false));
    stream.assert_refused(stop);
}

#[test]
fn a_seized_reader_that_first_stops_for_a_signal_leaves_no_gap() {
    let mut stream = Stream::start();
    stream.engine.poll();
    assert!(stream.engine.is_tracing());
    stream.wait();
    // This stands for a read between the poll and the stop.
    stream.pagemap.read_exact(&mut [0; 8]).unwrap();
    let signal = Some(PtraceStop::Signal(0));
    assert!(stream.engine.handle_stop(stream.pid.into(), signal));
    let stop = stream.wait();
    stream.assert_refused(stop);
}

#[test]
fn a_stream_is_found_when_the_thread_that_was_looked_through_is_gone() {
    const NO_SUCH_THREAD: Thread = Thread(1 << 30);
    let mut stream = Stream::start();
    stream.engine.add_new_processes(Instant::now());
    (stream.engine.processes.values_mut()).for_each(|it| it.thread = NO_SUCH_THREAD);
    stream.engine.poll();
    assert!(stream.engine.is_tracing());
    let stop = stream.wait();
    stream.assert_refused(stop);
}
