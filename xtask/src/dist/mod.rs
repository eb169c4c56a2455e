//! `dist`: static binaries and Debian packages, in `target/dist`.

mod deb;

use std::{
    fs,
    path::PathBuf,
    process::{Command, ExitCode},
};

use anyhow::Result;
pub use deb::Package;

use crate::{arch::Arch, cargo, process::CommandExt, product};

/// The workspace has one version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub const CHECKSUMS: &str = "SHA256SUMS";

#[derive(clap::Args)]
pub struct Dist {
    /// The architectures to build for
    #[arg(long, value_enum, default_values = ["x86_64", "arm64"])]
    pub arch: Vec<Arch>,
}

impl Dist {
    pub fn run(self) -> Result<ExitCode> {
        self.build()?;
        write_checksums()?;
        files()?
            .iter()
            .for_each(|file| println!("{}", file.display()));
        Ok(ExitCode::SUCCESS)
    }

    /// Empties the [`folder`] and fills it. Returns the binaries.
    pub fn build(&self) -> Result<Vec<(Arch, PathBuf)>> {
        let folder = folder();
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir_all(&folder)?;

        let native_binary = &product::static_binary(Arch::native()?)?;
        let mut binaries = Vec::new();
        for &arch in &self.arch {
            let binary = folder.join(format!("readguard-{VERSION}-{}-linux", arch.name()));
            fs::copy(product::static_binary(arch)?, &binary)?;
            let package = Package {
                arch,
                version: VERSION,
                binary: &binary,
                native_binary,
            };
            package.build(&folder)?;
            binaries.push((arch, binary));
        }
        Ok(binaries)
    }
}

pub fn folder() -> PathBuf {
    cargo::target_dir().join("dist")
}

fn files() -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder())?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}

/// A line for each file that is there so far, as `sha256sum` prints it.
pub fn checksums() -> Result<String> {
    let files = files()?;
    let names = files.iter().filter_map(|file| file.file_name());
    Command::new("sha256sum")
        .args(names)
        .current_dir(folder())
        .text()
}

pub fn write_checksums() -> Result<()> {
    Ok(fs::write(folder().join(CHECKSUMS), checksums()? + "\n")?)
}
