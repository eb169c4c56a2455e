//! `image`: the container image of `deploy/Dockerfile`, written without an engine.

pub mod oci;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde_json::json;

use crate::{arch::Arch, host, product, workspace};

/// The name that the Compose file and the plain manifests expect. No registry serves it.
pub const REPOSITORY: &str = "localhost/readguard";
pub const NAME: &str = concat!("localhost/readguard:", env!("CARGO_PKG_VERSION"));
const PROGRAM: &str = "/usr/bin/readguard";

#[derive(clap::Args)]
pub struct Args {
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

impl Args {
    pub fn run(self) -> Result<()> {
        let arch = self.arch.map_or_else(Arch::native, Ok)?;
        let binary = (self.binary).map_or_else(|| product::static_binary(arch), Ok)?;
        let output = (self.output).unwrap_or(workspace::target_dir().join("readguard-image.tar"));
        if let Some(dir) = output.parent() {
            fs::create_dir_all(dir)?;
        }
        write(&binary, arch, &self.name, &output)?;
        println!("{}", output.display());
        Ok(())
    }
}

pub fn write(binary: &Path, arch: Arch, name: &str, output: &Path) -> Result<()> {
    build(binary, arch, name)?.write(output)
}

pub fn build<'a>(binary: &Path, arch: Arch, name: &'a str) -> Result<oci::OciImage<'a>> {
    let mut layer = oci::ImageLayer::default();
    layer.copy(binary, PROGRAM)?;
    for library in host::libraries(binary)? {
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
    Ok(oci::OciImage {
        name,
        arch,
        config,
        layer,
    })
}
