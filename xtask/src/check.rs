//! `check`: formatting, lints and unit tests of a few crates, quick enough to run after each edit.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::{ebpf, process::CommandExt, workspace};

const BINARY: &str = "guard-userspace";
const EBPF: &str = "guard-ebpf";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo xtask check
  cargo xtask check policy rootless")]
pub struct Args {
    /// Crates, with or without `guard-` [default: those with uncommitted changes]
    #[arg(value_name = "CRATE")]
    crates: Vec<String>,
}

#[derive(Deserialize)]
struct CargoMetadata {
    packages: Vec<WorkspaceMember>,
}

/// A crate of the workspace.
#[derive(Deserialize)]
struct WorkspaceMember {
    name: String,
    manifest_path: PathBuf,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let metadata = ["metadata", "--no-deps", "--format-version=1"];
        let metadata = workspace::cargo().args(metadata).bytes()?;
        let members = serde_json::from_slice::<CargoMetadata>(&metadata)?.packages;
        let mut names = if self.crates.is_empty() {
            let status = ["status", "--porcelain", "-z", "--no-renames", "-uall"];
            let status = String::from_utf8(workspace::git(&status).bytes()?)?;
            // Each entry is two letters of status, a space and a path.
            let paths = status.split('\0').filter_map(|entry| entry.get(3..));
            paths.filter_map(|path| owner(&members, path)).collect()
        } else {
            let found = self.crates.iter().map(|name| find(&members, name));
            found.collect::<Result<Vec<_>>>()?
        };
        names.sort_unstable();
        names.dedup();
        ensure!(
            !names.is_empty(),
            "no crate has uncommitted changes: name one, as in `cargo xtask check policy`"
        );
        eprintln!("xtask: checking {}", names.join(", "));

        cargo("fmt", &names).arg("--check").run()?;
        if names.contains(&EBPF) {
            ebpf::clippy()?;
        }
        names.retain(|&name| name != EBPF);
        let (mut product, tools): (Vec<_>, Vec<_>) = names
            .into_iter()
            .partition(|name| name.starts_with("guard-"));
        if product.contains(&BINARY) {
            // The enforcement tests are only linted, since they need guests.
            lint_and_test(&product, "--tests", &["--test", "enforcement"])?;
        } else if !product.is_empty() {
            // With the binary selected, third-party crates get the same features as in a full
            // build, so none is rebuilt. It has no library, so `--lib` does not build it.
            product.push(BINARY);
            lint_and_test(&product, "--lib", &[])?;
        }
        if !tools.is_empty() {
            lint_and_test(&tools, "--bins", &[])?;
        }
        Ok(())
    }
}

fn find<'a>(members: &'a [WorkspaceMember], name: &str) -> Result<&'a str> {
    let names = members.iter().map(|member| member.name.as_str());
    let found = names
        .clone()
        .find(|full| short_name(full) == short_name(name));
    let all = names.map(short_name).collect::<Vec<_>>().join(", ");
    found.with_context(|| format!("no crate is called `{name}`: choose from {all}"))
}

fn short_name(name: &str) -> &str {
    name.trim_start_matches("guard-")
}

/// The innermost crate whose directory holds `path`.
fn owner<'a>(members: &'a [WorkspaceMember], path: &str) -> Option<&'a str> {
    workspace::root().join(path).ancestors().find_map(|dir| {
        let manifest = dir.join("Cargo.toml");
        Some(&*members.iter().find(|it| it.manifest_path == manifest)?.name)
    })
}

fn lint_and_test(packages: &[&str], targets: &str, lint_only: &[&str]) -> Result<()> {
    // The profile `test` makes clippy lint the unit tests along with the code.
    (cargo("clippy", packages).args(["--no-deps", "--profile=test", targets]))
        .args(lint_only)
        .args(["--", "--deny", "warnings"])
        .run()?;
    (cargo("test", packages).args(["--no-fail-fast", targets]))
        .args(["--", "--quiet"])
        .run()
}

fn cargo(subcommand: &str, packages: &[&str]) -> Command {
    let mut cargo = workspace::cargo();
    cargo.arg(subcommand);
    cargo.args(packages.iter().flat_map(|name| ["--package", name]));
    cargo
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_belongs_to_the_innermost_crate() {
        let members = [("guard-top", "top"), ("guard-in", "top/crates/in")].map(|(name, dir)| {
            WorkspaceMember {
                name: name.into(),
                manifest_path: workspace::root().join(dir).join("Cargo.toml"),
            }
        });
        assert_eq!(
            owner(&members, "top/crates/in/src/lib.rs"),
            Some("guard-in")
        );
        assert_eq!(owner(&members, "top/src/main.rs"), Some("guard-top"));
        assert_eq!(owner(&members, "docs/top.md"), None);
        assert_eq!(find(&members, "in").unwrap(), "guard-in");
        assert!(find(&members, "out").is_err());
    }
}
