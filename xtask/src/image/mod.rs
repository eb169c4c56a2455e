//! `image`: the container image of `deploy/Dockerfile`, written without an engine.

pub mod oci;

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{arch::Arch, cargo, product};

/// The name that the Compose file and the plain manifests expect. No registry serves it.
pub const REPOSITORY: &str = "localhost/readguard";
pub const NAME: &str = concat!("localhost/readguard:", env!("CARGO_PKG_VERSION"));
const PROGRAM: &str = "/usr/bin/readguard";

#[derive(clap::Args)]
pub struct Image {
    /// Package this binary, with the libraries that it needs, instead of building a static one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// The architecture [default: this machine's]
    #[arg(long, value_enum)]
    arch: Option<Arch>,
    /// The image's name and tag
    #[arg(long, default_value = NAME)]
    name: String,
    /// The archive to write [default: target/readguard-image.tar]
    #[arg(long, value_name = "PATH")]
    output: Option<PathBuf>,
}

impl Image {
    pub fn run(self) -> Result<ExitCode> {
        let arch = self.arch.map_or_else(Arch::native, Ok)?;
        let binary = (self.binary).map_or_else(|| product::static_binary(arch), Ok)?;
        let output = (self.output).unwrap_or(cargo::target_dir().join("readguard-image.tar"));
        if let Some(folder) = output.parent() {
            fs::create_dir_all(folder)?;
        }
        write(&binary, arch, &self.name, &output)?;
        println!("{}", output.display());
        Ok(ExitCode::SUCCESS)
    }
}

pub fn write(binary: &Path, arch: Arch, name: &str, output: &Path) -> Result<()> {
    of(binary, arch, name)?.write(output)
}

pub fn of<'a>(binary: &Path, arch: Arch, name: &'a str) -> Result<oci::Image<'a>> {
    let mut layer = oci::Layer::default();
    layer.copy(binary, PROGRAM)?;
    for library in libraries(binary)? {
        layer.copy(&library, &library)?;
    }
    let config = json!({
        "Entrypoint": [PROGRAM],
        "Cmd": ["--help"],
        "Env": ["PATH=/usr/bin"],
        "Labels": {
            "org.opencontainers.image.title": "readguard",
            "org.opencontainers.image.licenses": env!("CARGO_PKG_LICENSE"),
        },
    });
    Ok(oci::Image {
        name,
        arch,
        config,
        layer,
    })
}

/// None for a static binary, for which `ldd` lists no path.
fn libraries(binary: &Path) -> Result<Vec<PathBuf>> {
    let listing = Command::new("ldd").arg(binary).output()?.stdout;
    let listing = String::from_utf8_lossy(&listing);
    ensure!(
        !listing.contains("not found"),
        "{} lacks a library:\n{listing}",
        binary.display()
    );
    let words = listing.split_whitespace();
    let paths = words.filter(|word| word.starts_with('/'));
    Ok(paths.map(PathBuf::from).collect())
}
