//! The Python package, laid out as by `pip install --target`.

use std::process::Command;

use crate::support::{
    Case, Launch, Setup,
    host::{self, Engine},
};

/// Built in, since the tests' user may be unable to reach the checkout.
macro_rules! modules {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../../../packaging/python/readguard/", $name)))),*] };
}
const MODULES: [(&str, &str); 4] =
    modules!("__init__.py" "_command.py" "_protect.py" "_refusals.py");
const PRELUDE: &str = r#"
import errno, os, signal, threading, time, readguard

def stream():
    with open("/proc/self/pagemap", "rb", buffering=0) as file:
        try:
            for _ in range(8192):
                file.read(1 << 16)
        except OSError as error:
            return errno.errorcode[error.errno]

def in_child(work):
    if (pid := os.fork()) == 0:
        os._exit(0 if work() else 1)
    assert os.wait() == (pid, 0)

def rules():
    return [it["rule"] for it in readguard.refusals()]
"#;

pub fn cases() -> Vec<Case> {
    let attached = [
        Case::new(protect_works_twice_from_threads_and_around_a_fork),
        Case::new(protect_needs_no_exit_status),
        Case::new(protect_says_when_it_cannot),
    ];
    let attached = attached.into_iter().map(|it| it.only_for(&[Engine::Watch]));
    attached
        .chain([Case::new(refusals_come_from_any_engine)])
        .collect()
}

fn run(setup: &Setup, mut python: Command, script: &str) {
    setup.scratch.make_dir("readguard");
    for (name, text) in MODULES {
        setup.scratch.write(&format!("readguard/{name}"), text);
    }
    setup.scratch.make_dir("bin");
    setup.scratch.link("bin/readguard", host::readguard());
    python
        .args(["-B", "-c", &format!("{PRELUDE}{script}")])
        .env("PYTHONPATH", setup.scratch.dir())
        .env("READGUARD_STATE_DIR", setup.scratch.path("state"));
    python.finish().succeeds();
}

fn python() -> Command {
    Command::new(host::program("python3"))
}

fn protect_works_twice_from_threads_and_around_a_fork() {
    let script = r#"
in_child(lambda: readguard.protect() or stream() == "EFBIG")
assert stream() is None and rules() == []
threads = [threading.Thread(target=readguard.protect) for _ in range(3)]
[it.start() for it in threads], [it.join() for it in threads]
assert stream() == "EFBIG"
assert (rules(), rules()) == (["pagemap"], [])
in_child(lambda: stream() == "EFBIG" and rules() == ["pagemap"])
in_child(lambda: readguard.protect() or rules() == [] and stream() == "EFBIG")
try:
    raise AssertionError(os.wait())
except ChildProcessError:
    pass
"#;
    run(&Setup::new(), python(), script);
}

fn protect_needs_no_exit_status() {
    let script = r#"
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
readguard.protect()
assert stream() == "EFBIG" and rules() == ["pagemap"]
"#;
    run(&Setup::new(), python(), script);
}

fn protect_says_when_it_cannot() {
    let script = r#"
import resource
resource.setrlimit(10, (5, 5))  # RLIMIT_LOCKS, in which `attach` marks a process
try:
    raise AssertionError(readguard.protect())
except readguard.Error as error:
    assert "attach.out-of-reach" in str(error), error
"#;
    run(&Setup::new(), python(), script);
}

fn refusals_come_from_any_engine() {
    let script = r#"
readguard.protect()
assert stream() == "EFBIG"
assert (rules(), rules()) == (["pagemap"], [])
"#;
    let under_exec = |setup: &Setup| {
        let mut exec = setup.exec_as("agent", &[]);
        exec.arg(host::program("python3"));
        run(setup, exec, script);
    };
    under_exec(&Setup::new());
    if host::tests_ebpf() {
        let setup = Setup::new();
        setup.set_policy(include_str!("../../../../policies/default.yaml"));
        under_exec(&setup.start(&[]));
    }
}
