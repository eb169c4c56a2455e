//! What a guard costs besides its hooks. It runs in a guest, whose clock skips idle time.

use std::{
    fs,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use procfs::process::Process;

use crate::{
    guard::BenchGuard,
    report::{median, report},
};

const CGROUP: &str = "/sys/fs/cgroup/guard";
const MIB: f64 = (1 << 20) as f64;
const SETTLING: Duration = Duration::from_secs(10);
const IDLING: Duration = Duration::from_secs(600);

pub fn measure() -> Result<()> {
    idle_guard()?;
    thread::sleep(SETTLING);
    report("footprint", "standalone", standalone_exec()?);
    let runs: Result<_> = (0..5).map(|_| standalone_exec()).collect();
    report("footprint", "standalone-again", median(runs?));
    Ok(())
}

fn idle_guard() -> Result<()> {
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory")?;
    fs::create_dir(CGROUP)?;
    let join = format!(r#"echo 0 >{CGROUP}/cgroup.procs && exec "$@""#);
    let guard = BenchGuard::start(1, &["sh", "-c", &join, "sh"])?;
    let process = Process::new(guard.pid())?;
    thread::sleep(SETTLING);
    let before = context_switches(&process)?;
    thread::sleep(IDLING);
    report(
        "footprint",
        "wakeups",
        (context_switches(&process)? - before) as f64,
    );

    let status = process.status()?;
    for (measure, kibibytes) in [("resident", status.vmrss), ("anonymous", status.rssanon)] {
        let bytes = kibibytes.context("the guard has died")? << 10;
        report("footprint", measure, bytes as f64 / MIB);
    }
    let stat = fs::read_to_string(format!("{CGROUP}/memory.stat"))?;
    let kernel = stat.lines().find_map(|line| line.strip_prefix("kernel "));
    let kernel: f64 = kernel.context("memory.stat lacks `kernel`")?.parse()?;
    report("footprint", "kernel", kernel / MIB);
    Ok(())
}

fn context_switches(process: &Process) -> Result<u64> {
    let mut switches = 0;
    for thread in process.tasks()? {
        let status = thread?.status()?;
        switches += status.voluntary_ctxt_switches.unwrap_or(0);
    }
    Ok(switches)
}

/// Returns the seconds that it took.
fn standalone_exec() -> Result<f64> {
    let started = Instant::now();
    let status = Command::new("readguard")
        .args(["exec", "--engine=bpf", "--", "true"])
        .status()?;
    ensure!(status.success(), "a stand-alone exec ended with {status}");
    Ok(started.elapsed().as_secs_f64())
}
