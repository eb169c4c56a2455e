//! `dist`: static binaries, and packages for Debian, Python, npm and dev containers, in `target/dist`.

mod deb;
mod devcontainer;
mod npm;
mod wheel;

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;
pub use deb::DebPackage;

use crate::{
    arch::Arch,
    process::CommandExt,
    product,
    workspace::{self, VERSION},
};

pub const CHECKSUMS: &str = "SHA256SUMS";

#[derive(clap::Args)]
pub struct Args {
    /// The architectures to build for
    #[arg(long, value_enum, default_values = ["x86_64", "arm64"])]
    pub arch: Vec<Arch>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        self.build()?;
        write_checksums()?;
        files()?
            .iter()
            .for_each(|file| println!("{}", file.display()));
        Ok(())
    }

    /// Empties the [`dir`] and fills it. Returns the binaries.
    pub fn build(&self) -> Result<Vec<(Arch, PathBuf)>> {
        let dir = dir();
        if dir.exists() {
            fs::remove_dir_all(&dir)?;
        }
        fs::create_dir_all(&dir)?;

        let native_binary = &product::static_binary(Arch::native()?)?;
        let mut binaries = Vec::new();
        for &arch in &self.arch {
            let binary = dir.join(format!("readguard-{VERSION}-{}-linux", arch.name()));
            fs::copy(product::static_binary(arch)?, &binary)?;
            let package = DebPackage {
                arch,
                version: VERSION,
                binary: &binary,
                native_binary,
            };
            package.build(&dir)?;
            wheel::build(arch, &dir)?;
            binaries.push((arch, binary));
        }
        npm::build(&binaries, &dir)?;
        devcontainer::build(&binaries, &dir)?;
        Ok(binaries)
    }
}

pub fn dir() -> PathBuf {
    workspace::target_dir().join("dist")
}

fn files() -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(dir())?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}

/// The output of `sha256sum` for the files that have been written so far.
pub fn checksums() -> Result<String> {
    let files = files()?;
    let names = files.iter().filter_map(|file| file.file_name());
    Command::new("sha256sum")
        .args(names)
        .current_dir(dir())
        .text()
}

pub fn write_checksums() -> Result<()> {
    Ok(fs::write(dir().join(CHECKSUMS), checksums()? + "\n")?)
}
