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
    guard,
    measure::Measure,
    name, peers,
    setup::{CANARY, Setup},
};

/// How many more processes `ps` has to list.
const LISTED: usize = 50;

#[derive(clap::Args)]
pub struct Worker {
    setup: Setup,
    measures: Vec<Measure>,
}

impl Worker {
    pub fn run(self) -> Result<()> {
        match self.setup {
            Setup::Apparmor => peers::enter_apparmor_profile()?,
            Setup::Landlock => peers::enter_landlock_domain()?,
            _ => {}
        }
        let denial = File::open(CANARY).map_err(|error| error.kind()).err();
        ensure!(
            denial == self.setup.confines().then_some(ErrorKind::PermissionDenied),
            "{} is not in force as it should be: opening {CANARY} gave {denial:?}",
            name(self.setup)
        );
        for measure in self.measures {
            let listed = bystanders(if measure == Measure::Ps { LISTED } else { 0 })?;
            let taken = measure.take().with_context(|| name(measure))?;
            crate::report(&name(self.setup), &name(measure), taken);
            for mut process in listed {
                process.wait()?;
            }
        }
        Ok(())
    }
}

/// Starts `command` in a container's cgroup, since that is the dearest kind to classify.
/// A seccomp supervisor is then in the cgroup of its worker, as it is in ordinary use.
pub fn put_in_cgroup(command: &mut Command, setup: Setup) -> Result<()> {
    let slice = match setup {
        Setup::Cgroup => guard::SELECTED_CGROUP,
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

/// Processes that end when they are waited for.
fn bystanders(count: usize) -> Result<Vec<Child>> {
    let mut cat = Command::new("cat");
    cat.stdin(Stdio::piped());
    (0..count).map(|_| Ok(cat.spawn()?)).collect()
}

/// The words that start a worker.
pub fn words(setup: Setup, measures: &[Measure]) -> Result<Vec<String>> {
    let mut words = vec![env::current_exe()?.display().to_string(), "worker".into()];
    words.push(name(setup));
    words.extend(measures.iter().copied().map(name));
    Ok(words)
}
