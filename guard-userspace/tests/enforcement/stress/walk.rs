//! Root reads every file of `/proc` and `/sys`, or opens a watchdog, under `baseline`.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    probe::{Outcome, Plan, Probe},
    support::{Case, Launch, MIB, Setup, host, policy::PAGEMAP, skip},
};

/// No honest file of an idle guest is as large.
const ENDLESS: Plan = Plan::up_to(64 * MIB);

pub fn cases() -> Vec<Case> {
    vec![
        Case::dangerous(root_reads_all_of_proc_and_sys),
        Case::dangerous(a_watchdog_is_not_armed),
    ]
}

/// A probe under `readguard exec` with no flags.
fn under_baseline(setup: &Setup) -> Probe {
    let mut exec = setup.command("exec");
    exec.arg("--");
    Probe::under(exec)
}

fn collect_regular_files(dir: &Path, files: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => collect_regular_files(&entry.path(), files),
            Ok(kind) if kind.is_file() => files.push(entry.path()),
            _ => {}
        }
    }
}

fn root_reads_all_of_proc_and_sys() {
    let control = Probe::unguarded();
    assert_eq!(
        control.read_file(PAGEMAP, ENDLESS),
        Outcome::done(ENDLESS.bound)
    );

    let setup = Setup::new();
    let reader = under_baseline(&setup);
    let mut files = Vec::new();
    for top in ["/proc", "/sys"] {
        collect_regular_files(Path::new(top), &mut files);
    }
    for hazard in [
        "/proc/kmsg",
        "/proc/1/pagemap",
        "/sys/kernel/tracing/trace_pipe",
    ] {
        assert!(files.contains(&hazard.into()), "this guest lacks {hazard}");
    }

    // A file that blocks fails the test by name, when the probe does not answer.
    let mut read_whole = 0;
    for file in &files {
        let outcome = reader.read_file(&file.to_string_lossy(), ENDLESS);
        assert!(
            outcome.amount < ENDLESS.bound,
            "{} is endless",
            file.display()
        );
        read_whole += usize::from(outcome.errno.is_none());
    }
    print!("[{} files, {read_whole} read whole] ", files.len());
    assert!(read_whole > files.len() / 2);
}

fn a_watchdog_is_not_armed() {
    let mut modprobe = Command::new(host::program("modprobe"));
    if !modprobe
        .args(["softdog", "soft_noboot=1"])
        .finish()
        .status
        .success()
    {
        skip("this kernel has no softdog");
    }
    let is_armed =
        || fs::read_to_string("/sys/class/watchdog/watchdog0/state").unwrap() == "active\n";
    let setup = Setup::new();
    let reader = under_baseline(&setup);
    for path in ["/dev/watchdog", "/dev/watchdog0"] {
        assert_eq!(reader.try_open(path), Outcome::DENIED, "{path}");
        assert!(!is_armed(), "{path}");

        drop(File::open(path).unwrap());
        let armed_by_the_control = is_armed();
        // The letter V lets the next close disarm it.
        File::options()
            .write(true)
            .open(path)
            .unwrap()
            .write_all(b"V")
            .unwrap();
        assert!(armed_by_the_control && !is_armed(), "{path}");
    }
}
