//! `incident`: an unmodified agent tool searches a tree that holds a proc mount.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::{
    guest::{Guest, GuestCommand, GuestKernel},
    host,
    process::CommandExt,
    product, python, workspace,
};

pub const PACKAGE: &str = "deepagents==0.7.9";
const MAX_SECONDS: f64 = 5.0;
const MAX_GROWTH_MIB: u64 = 32;

const GUEST_SECONDS: u64 = 1500;

/// Runs in new pid and mount namespaces, so the search meets only its own processes. The empty
/// `PATH` hides `rg`, which the tool would use instead of its own search. `nobody` may be
/// unable to reach the cache and the build, so their files are mounted or copied beside the tree.
const SANDBOX: &str = r#"
    set -e; top=$1 user=$2
    mount --bind "$3" "$top/venv"; cp "$4" "$top/readguard"; cp "$5" "$top/search.py"; shift 5
    mount -t proc -o subset=pid proc "$top/tree/proc"; ulimit -v 3000000; cd "$top"
    exec setpriv --reuid="$user" --regid="$user" --clear-groups timeout --signal=KILL 1200 \
        env -i PATH=/nonexistent PYTHONDONTWRITEBYTECODE=1 "$@" venv/bin/python search.py "$top/tree"
"#;
const NOBODY: &str = "65534";

#[derive(Deserialize)]
struct SearchResult {
    died: Option<String>,
    matches: Vec<PathBuf>,
    seconds: f64,
    #[serde(rename = "grewMiB")]
    grew_mib: u64,
    #[serde(skip)]
    stderr: String,
}

#[derive(clap::Args)]
pub struct Args {
    /// Run the guarded search with the eBPF engine, in a QEMU guest
    #[arg(long)]
    guest: bool,
    /// The guard to use, instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let readguard = product::given_or_debug(self.binary.as_deref())?;
        replay(&python::venv(PACKAGE)?, &readguard, self.guest)
    }
}

fn replay(venv: &Path, readguard: &Path, in_guest: bool) -> Result<()> {
    let top = tempfile::tempdir()?;
    fs::set_permissions(top.path(), Permissions::from_mode(0o755))?;
    let notes = top.path().join("tree/notes.txt");
    fs::create_dir_all(top.path().join("tree/proc"))?;
    fs::create_dir(top.path().join("venv"))?;
    let paths = [top.path(), venv, readguard];
    fs::write(&notes, "a needle\n")?;
    println!("{PACKAGE} searches a tree that holds a proc mount and one matching file.");

    let unguarded = search(paths, &[], false)?;
    unguarded.print("unguarded");
    ensure!(
        unguarded.died.as_deref() == Some("MemoryError"),
        "the unguarded search survived, so the guarded one would prove nothing"
    );

    let guarded = search(paths, &["./readguard", "exec", "--"], in_guest)?;
    guarded.print("guarded");
    println!("\n{}", guarded.stderr.trim_end());
    ensure!(
        guarded.matches == [notes],
        "the guarded search did not find the file"
    );
    ensure!(
        guarded.seconds < MAX_SECONDS,
        "it took over {MAX_SECONDS} s"
    );
    ensure!(
        guarded.grew_mib < MAX_GROWTH_MIB,
        "it grew by {MAX_GROWTH_MIB} MiB or more"
    );
    ensure!(
        !guarded.stderr.contains("aborted"),
        "the search was cut short"
    );
    ensure!(guarded.stderr.contains("pagemap"), "no event names pagemap");
    Ok(())
}

/// On the host the search runs as `nobody`, so `exec` attempts no eBPF there.
fn search(
    [top, venv, readguard]: [&Path; 3],
    guard: &[&str],
    in_guest: bool,
) -> Result<SearchResult> {
    let mut sandboxed = Command::new("unshare");
    sandboxed
        .args(["--pid", "--fork", "--kill-child", "--mount-proc"])
        .args(["sh", "-c", SANDBOX, "sh"])
        .arg(top)
        .arg(if in_guest { "0" } else { NOBODY })
        .args([
            venv,
            readguard,
            &workspace::root().join("xtask/src/incident/search.py"),
        ])
        .args(guard);
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    if in_guest {
        eprintln!("xtask: going on in an emulated guest, where Python takes minutes to start");
        let words = std::iter::once(sandboxed.get_program()).chain(sandboxed.get_args());
        let job = GuestCommand {
            command: words.map(Into::into).collect(),
            env: Vec::new(),
            dir: workspace::root().into(),
        };
        let guest = Guest {
            timeout: GUEST_SECONDS,
            ..Guest::new(GuestKernel::default())
        };
        guest.run(&job, &mut stdout, &mut stderr)?;
    } else {
        host::as_root(sandboxed.get_program())
            .args(sandboxed.get_args())
            .stream(&mut stdout, &mut stderr)?;
    }
    let stderr = String::from_utf8_lossy(&stderr).into_owned();
    let outcome = serde_json::from_slice(&stdout).ok();
    let outcome = outcome.with_context(|| format!("the search gave no result:\n{stderr}"))?;
    Ok(SearchResult { stderr, ..outcome })
}

impl SearchResult {
    fn print(&self, label: &str) {
        let end = match &self.died {
            Some(error) => format!("died of {error}"),
            None => format!("found {} match", self.matches.len()),
        };
        let (seconds, grew) = (self.seconds, self.grew_mib);
        println!("{label:>10}: {end} after {seconds:.2} s, having grown by {grew} MiB");
    }
}
