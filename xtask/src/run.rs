//! `run`: builds as the user, and starts the guard as root only where that helps.

use std::{
    env,
    ffi::OsString,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, exit},
};

use anyhow::{Context, Result};

use crate::{doctor::DoctorReport, host, product};

/// The exit status of `readguard run` on a host that cannot enforce.
const CANNOT_ENFORCE: i32 = 3;

#[derive(clap::Args)]
#[command(override_usage = "cargo xtask run [FLAGS] [-- CMD...]")]
#[command(after_help = "Examples:
  cargo xtask run -- cat /proc/self/pagemap >/dev/null
  cargo xtask run --audit --policy policies/default.yaml")]
pub struct Args {
    /// Flags for `readguard run`, or for `readguard exec` if `-- CMD` follows
    #[arg(
        allow_hyphen_values = true,
        trailing_var_arg = true,
        value_name = "FLAGS"
    )]
    _described_for_help: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        // clap would swallow a leading `--`, which is what tells the two uses apart.
        let arguments: Vec<_> = env::args_os().skip(2).collect();
        let flags = GuardFlags::of(&arguments);
        let features: Vec<_> = ["docker", "kubernetes"]
            .into_iter()
            .filter(|feature| flags.has(feature))
            .collect();
        let readguard = product::debug_binary(&features)?;

        let mut guard = if flags.has("help") {
            Command::new(&readguard)
        } else if flags.is_exec {
            for_exec(&readguard, &flags)
        } else {
            for_run(&readguard, &flags)
        };
        guard.arg(if flags.is_exec { "exec" } else { "run" });
        // Replacing this process leaves the terminal, signals and the exit status to the guard.
        let error = guard.args(arguments).exec();
        Err(error).with_context(|| format!("cannot start {}", guard.get_program().display()))
    }
}

/// The arguments before any `--`, with `--name=value` as two.
struct GuardFlags {
    words: Vec<String>,
    is_exec: bool,
}

impl GuardFlags {
    fn of(arguments: &[OsString]) -> Self {
        let flags = arguments.iter().take_while(|&argument| argument != "--");
        let split = |flag: &OsString| -> Vec<_> {
            flag.to_string_lossy()
                .splitn(2, '=')
                .map(str::to_owned)
                .collect()
        };
        Self {
            words: flags.flat_map(split).collect(),
            is_exec: arguments.contains(&"--".into()),
        }
    }

    fn has(&self, name: &str) -> bool {
        self.words.contains(&format!("--{name}"))
    }

    fn value(&self, name: &str) -> Option<String> {
        self.words
            .iter()
            .skip_while(|&word| *word != format!("--{name}"))
            .nth(1)
            .cloned()
    }

    /// Whether `exec` needs root to get an engine. `for_user` is the engine that `auto` picks
    /// without root.
    fn need_root(&self, engine: Option<&str>, for_user: Option<&str>) -> bool {
        match engine {
            Some("bpf") => for_user != Some("guard") || self.has("policy"),
            Some("auto") | None => for_user.is_none(),
            Some(_) => false,
        }
    }
}

fn for_exec(readguard: &Path, flags: &GuardFlags) -> Command {
    let inherited = env::var("READGUARD_ENGINE").ok();
    let engine = flags.value("engine").or(inherited.clone());
    let for_user = || DoctorReport::of(Command::new(readguard)).exec_engine;
    if host::is_root()
        || host::find("sudo").is_none()
        || !flags.need_root(engine.as_deref(), for_user().as_deref())
    {
        return Command::new(readguard);
    }
    eprintln!("xtask: this needs the eBPF engine, so `exec` starts under sudo");
    let mut sudo = host::as_root("env");
    sudo.args(inherited.map(|engine| format!("READGUARD_ENGINE={engine}")))
        .arg(readguard);
    sudo
}

/// On a host where the guard cannot run, explains why and exits.
fn for_run(readguard: &Path, flags: &GuardFlags) -> Command {
    if !host::is_root() {
        eprintln!("xtask: loading eBPF needs root, so the guard starts under sudo");
    }
    let report = DoctorReport::of(host::as_root(readguard));
    if !report.can_enforce && !flags.has("stay-up") {
        print_alternatives(readguard, &report);
        exit(CANNOT_ENFORCE);
    }
    // With a policy or a state directory of the user's own, these commands might not apply.
    if !flags.has("policy") && !flags.has("state-dir") {
        let readguard = readguard.display();
        eprintln!(
            "\nOnce the guard says `ready`, try these in another terminal. Ctrl-C here stops it.

  {readguard} exec -- cat /proc/self/pagemap >/dev/null
  {readguard} explain /proc/self/pagemap
  {readguard} status
"
        );
    }
    host::as_root(readguard)
}

fn print_alternatives(readguard: &Path, as_root: &DoctorReport) {
    match as_root.findings.first() {
        Some(finding) => eprintln!(
            "error[{}]: {}\nhelp: {}",
            finding.code, finding.cause, finding.cure
        ),
        None => eprintln!("error: the guard needs root, and sudo did not give it"),
    }
    eprintln!("\nThe guard for the whole host cannot run here. These can:\n");
    if as_root.exec_engine.is_some()
        || DoctorReport::of(Command::new(readguard))
            .exec_engine
            .is_some()
    {
        eprintln!(
            "  cargo xtask run -- cat /proc/self/pagemap >/dev/null    # guard one command, without eBPF
  cargo xtask run --audit -- bash                         # a shell whose reads are only reported"
        );
    }
    eprintln!(
        "  # The eBPF engine, in a throwaway QEMU guest:
  cargo xtask vm -- {} exec -- head -c 2M /proc/self/pagemap >/dev/null",
        readguard.display()
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(line: &str) -> GuardFlags {
        GuardFlags::of(&line.split(' ').map(Into::into).collect::<Vec<_>>())
    }

    #[test]
    fn the_commands_own_flags_are_not_ours() {
        let flags = flags("--engine=bpf --audit -- tool --docker");
        assert_eq!(flags.value("engine").as_deref(), Some("bpf"));
        assert!(flags.is_exec && flags.has("audit") && !flags.has("docker"));
    }

    #[test]
    fn sudo_is_asked_for_only_where_it_helps() {
        for (line, engine, for_user, helps) in [
            ("--", None, Some("watch"), false),
            ("--", None, None, true),
            ("--", Some("seccomp"), None, false),
            ("--", Some("bpf"), Some("seccomp"), true),
            ("--", Some("bpf"), Some("guard"), false),
            ("--policy p --", Some("bpf"), Some("guard"), true),
        ] {
            assert_eq!(
                flags(line).need_root(engine, for_user),
                helps,
                "{line} {engine:?} {for_user:?}"
            );
        }
    }
}
