//! Child processes that cannot outlive their test or hang it.

use std::{
    ffi::OsString,
    fs::{self, File},
    iter, mem,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};

use super::{
    Finished, KIB, STEP_TIMEOUT, Scratch,
    wait::{poll, wait_for},
};

pub trait Launch {
    fn start_with(&mut self, stdin: Stdio, stdout: Option<Stdio>) -> Process;

    /// The program and its arguments.
    fn words(&self) -> Vec<OsString>;

    fn start(&mut self) -> Process {
        self.start_with(Stdio::null(), None)
    }

    #[track_caller]
    fn finish(&mut self) -> Finished {
        self.start().wait()
    }
}

impl Launch for Command {
    fn start_with(&mut self, stdin: Stdio, stdout: Option<Stdio>) -> Process {
        let output = Scratch::new();
        let file = |name| Stdio::from(File::create(output.path(name)).unwrap());
        self.stdin(stdin)
            .stdout(stdout.unwrap_or_else(|| file("out")))
            .stderr(file("err"));
        // Under sudo, `exec` would give up root.
        for name in ["SUDO_UID", "SUDO_GID", "SUDO_USER"] {
            if self.get_envs().all(|(set, _)| set != name) {
                self.env_remove(name);
            }
        }
        let die_with_the_suite = || {
            Ok(rustix::process::set_parent_process_death_signal(Some(
                Signal::KILL,
            ))?)
        };
        // SAFETY: the closure makes one system call and does not allocate.
        unsafe { self.pre_exec(die_with_the_suite) };
        let pid = self
            .process_group(0)
            .spawn()
            .map(|child| child.id())
            .unwrap();
        Process {
            pid,
            name: format!("{:?}", self.words()),
            output,
            ended: None,
        }
    }

    fn words(&self) -> Vec<OsString> {
        iter::once(self.get_program())
            .chain(self.get_args())
            .map(Into::into)
            .collect()
    }
}

pub struct Process {
    pub pid: u32,
    name: String,
    output: Scratch,
    ended: Option<(ExitStatus, u64)>,
}

impl Process {
    pub fn stdout(&self) -> String {
        self.output.read("out")
    }

    pub fn stderr(&self) -> String {
        self.output.read("err")
    }

    pub fn stderr_size(&self) -> u64 {
        fs::metadata(self.output.path("err")).unwrap().len()
    }

    pub fn signal(&self, signal: Signal) {
        assert!(
            self.ended.is_none(),
            "{} has ended: {}",
            self.name,
            self.stderr()
        );
        kill_process(self.id(), signal).unwrap();
    }

    /// Waits until the process stops, and returns the signal that stopped it.
    #[track_caller]
    pub fn await_stop(&self) -> i32 {
        let options = WaitOptions::UNTRACED | WaitOptions::NOHANG;
        let (_, status) = wait_for("it to stop", || waitpid(Some(self.id()), options).unwrap());
        status.stopping_signal().expect("it ended instead")
    }

    pub fn signal_group(&self, signal: Signal) {
        assert!(self.ended.is_none());
        kill_process_group(self.id(), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        if self.ended.is_none() {
            let mut status = 0;
            // SAFETY: `rusage` is plain integers, and both pointers are to locals.
            let (reaped, usage) = unsafe {
                let mut usage = mem::zeroed();
                (
                    libc::wait4(self.pid as i32, &mut status, libc::WNOHANG, &mut usage),
                    usage,
                )
            };
            self.ended =
                (reaped > 0).then(|| (ExitStatus::from_raw(status), usage.ru_maxrss as u64 * KIB));
        }
        self.ended.is_some()
    }

    pub fn ends_within(&mut self, timeout: Duration) -> bool {
        poll(timeout, || self.has_ended().then_some(())).is_some()
    }

    /// Waits for the end, for longer than a single step may take.
    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        self.wait_up_to(5 * STEP_TIMEOUT)
    }

    #[track_caller]
    pub fn wait_up_to(&mut self, timeout: Duration) -> Finished {
        assert!(
            self.ends_within(timeout),
            "{} hangs: {}",
            self.name,
            self.stderr()
        );
        let (status, peak_memory) = self.ended.unwrap();
        Finished {
            status,
            peak_memory,
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.pid as i32).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Until the child is reaped, its id cannot name anyone else's group.
        if self.ended.is_none() {
            kill_process_group(self.id(), Signal::KILL).ok();
            self.ends_within(STEP_TIMEOUT);
        }
    }
}
