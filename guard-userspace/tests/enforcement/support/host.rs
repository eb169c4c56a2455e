//! The machine that the tests run on, and its programs.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use procfs::Current;
use rustix::process::geteuid;

use super::{scratch, skip};

pub fn is_guest() -> bool {
    env::var_os("READGUARD_GUEST").is_some_and(|value| value == "1")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Bpf,
    Seccomp,
    Watch,
}

impl Engine {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// The engine under test.
pub fn engine() -> Engine {
    let name = env::var("READGUARD_ENGINE").unwrap_or_default();
    let mut named = [Engine::Seccomp, Engine::Watch].into_iter();
    named.find(|it| it.name() == name).unwrap_or(Engine::Bpf)
}

pub fn tests_ebpf() -> bool {
    engine() == Engine::Bpf
}

/// Whether the engine keeps a limit to the byte, and a denial from the open.
pub fn is_exact() -> bool {
    engine() != Engine::Watch
}

/// `bytes`, or under the watch engine, enough of a fast stream for the watcher to have seen it.
pub fn enough_to_detect(bytes: u64) -> u64 {
    if is_exact() {
        bytes
    } else {
        bytes.max(super::GIB)
    }
}

pub fn is_root() -> bool {
    geteuid().is_root()
}

pub fn require_root() {
    if !is_root() {
        skip("its set-up needs root");
    }
}

/// Gives up root, if asked to, once the binaries are where that user can run them.
pub fn become_test_user() {
    let Ok(id) = env::var("READGUARD_TEST_USER").map(|id| id.parse().unwrap()) else {
        return;
    };
    for path in [readguard(), probe(), scratch::root()] {
        std::os::unix::fs::chown(path, Some(id), Some(id)).unwrap();
    }
    env::set_current_dir(scratch::root()).unwrap();
    crate::probe::set_user(id).unwrap();
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(env::split_paths(&path).filter(|dir| dir.is_dir())).unwrap();
    // SAFETY: no thread has been started yet.
    unsafe {
        env::set_var("HOME", scratch::root());
        env::set_var("PATH", path);
    }
}

/// Restores default actions. A shell's `&` and `nohup` leave signals ignored that the tests'
/// commands must die of.
pub fn reset_signals() {
    for signal in [
        libc::SIGINT,
        libc::SIGQUIT,
        libc::SIGHUP,
        libc::SIGTSTP,
        libc::SIGTTIN,
        libc::SIGTTOU,
    ] {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// A reload waits for RCU grace periods, which are long under emulation.
/// Short ones also leave a race less room to hide.
pub fn shorten_grace_periods() {
    if is_guest() {
        fs::write("/sys/kernel/rcu_expedited", "1").unwrap();
    }
}

/// Keeps the tests from following the developer's own policies, or adding to their history.
pub fn hide_user_files() {
    for (name, value) in [
        ("XDG_CONFIG_HOME", "/nonexistent"),
        ("XDG_STATE_HOME", "/nonexistent"),
        ("READGUARD_HISTORY", "0"),
    ] {
        // SAFETY: there is only one thread yet.
        unsafe { env::set_var(name, value) };
    }
}

pub fn kernel_is_at_least(major: u8, minor: u8) -> bool {
    procfs::KernelVersion::current().unwrap() >= procfs::KernelVersion::new(major, minor, 0)
}

/// The binary under test.
pub fn readguard() -> &'static Path {
    static COPY: LazyLock<PathBuf> = LazyLock::new(|| {
        let built = env!("CARGO_BIN_EXE_readguard").into();
        stage(
            &env::var_os("READGUARD_BIN").map_or(built, PathBuf::from),
            "readguard",
        )
    });
    &COPY
}

/// This binary, which is also the probe.
pub fn probe() -> &'static Path {
    static COPY: LazyLock<PathBuf> = LazyLock::new(|| stage(&env::current_exe().unwrap(), "probe"));
    &COPY
}

/// Copies a binary to where any user can run it, and a guest can do so quickly.
pub fn stage(binary: &Path, name: &str) -> PathBuf {
    let copy = scratch::root().join(name);
    fs::copy(binary, &copy).unwrap();
    copy
}

/// Finds a program, the distribution's first, or skips the test.
pub fn program(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths("/usr/bin:/usr/sbin:/bin:/sbin")
        .chain(env::split_paths(&path))
        .map(|dir| dir.join(name))
        .find(|candidate| candidate.is_file())
        .unwrap_or_else(|| skip(format!("{name} is not installed")))
}

/// A wrapper that runs a command as `nobody`. The caller appends the command.
pub fn as_nobody() -> Command {
    let (mut command, id) = (Command::new(program("setpriv")), super::NOBODY);
    command.args([
        format!("--reuid={id}"),
        format!("--regid={id}"),
        "--clear-groups".into(),
    ]);
    command
}

pub fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]);
    command
}

/// A field of `/proc/PID/status`.
pub fn process_field(pid: u32, field: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| {
        Some(
            line.strip_prefix(field)?
                .strip_prefix(':')?
                .trim()
                .to_owned(),
        )
    })
}

pub fn is_running(pid: u32) -> bool {
    process_field(pid, "State").is_some_and(|state| !state.starts_with('Z'))
}

pub fn is_stopped(pid: u32) -> bool {
    process_field(pid, "State").is_some_and(|state| state.starts_with(['T', 't']))
}

/// How many processes the kernel has killed for want of memory since it booted.
pub fn oom_kills() -> i64 {
    procfs::vmstat().unwrap()["oom_kill"]
}

pub fn available_memory() -> u64 {
    procfs::Meminfo::current().unwrap().mem_available.unwrap()
}

pub fn resident_bytes(pid: u32) -> u64 {
    size_field(pid, "VmRSS")
}

pub fn peak_resident_bytes(pid: u32) -> u64 {
    size_field(pid, "VmHWM")
}

pub fn reset_peak(pid: u32) {
    fs::write(format!("/proc/{pid}/clear_refs"), "5").unwrap();
}

/// A size in `/proc/PID/status`, in bytes.
pub fn size_field(pid: u32, name: &str) -> u64 {
    let field = process_field(pid, name).unwrap();
    field.trim_end_matches(" kB").parse::<u64>().unwrap() * super::KIB
}
