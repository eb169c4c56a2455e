//! The process whose calls are measured.

use std::{
    env,
    fs::{self, File},
    io::{ErrorKind, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::{
    guard::{self, CANARY},
    measure::BenchMeasure,
    peers,
    report::{name, report},
    setup::BenchSetup,
};

/// How many more processes `ps` has to list.
const LISTED: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    setup: BenchSetup,
    measures: Vec<BenchMeasure>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        match self.setup {
            BenchSetup::Apparmor => peers::enter_apparmor_profile()?,
            BenchSetup::Landlock => peers::enter_landlock_domain()?,
            _ => {}
        }
        let denial = File::open(CANARY).map_err(|error| error.kind()).err();
        ensure!(
            denial == self.setup.confines().then_some(ErrorKind::PermissionDenied),
            "{} is not in force as it should be: opening {CANARY} gave {denial:?}",
            name(self.setup)
        );
        for measure in self.measures {
            let listed = idle_processes(if measure == BenchMeasure::Ps {
                LISTED
            } else {
                0
            })?;
            let nanoseconds = measure.run().with_context(|| name(measure))?;
            report(&name(self.setup), &name(measure), nanoseconds);
            for mut process in listed {
                process.wait()?;
            }
        }
        Ok(())
    }
}

/// Starts `command` in a container's cgroup, since that is the slowest kind to classify.
/// A seccomp supervisor is then in the cgroup of its worker, as it is in ordinary use.
pub fn put_in_cgroup(command: &mut Command, setup: BenchSetup) -> Result<()> {
    let slice = match setup {
        BenchSetup::Cgroup => guard::SELECTED_CGROUP,
        _ => "system.slice",
    };
    let scope = format!("docker-{}.scope", "c0ffee00".repeat(8));
    let cgroup = Path::new("/sys/fs/cgroup").join(slice).join(scope);
    fs::create_dir_all(&cgroup)?;
    let mut members = File::create(cgroup.join("cgroup.procs"))?;
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || members.write_all(b"0")) };
    Ok(())
}

/// Idle processes. `Child::wait` closes their stdin, which ends them.
fn idle_processes(count: usize) -> Result<Vec<Child>> {
    let mut cat = Command::new("cat");
    cat.stdin(Stdio::piped());
    (0..count).map(|_| Ok(cat.spawn()?)).collect()
}

/// The words that start a worker.
pub fn words(setup: BenchSetup, measures: &[BenchMeasure]) -> Result<Vec<String>> {
    let mut words = vec![env::current_exe()?.display().to_string(), "worker".into()];
    words.push(name(setup));
    words.extend(measures.iter().copied().map(name));
    Ok(words)
}
