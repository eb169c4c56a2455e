//! The npm packages: one for each architecture's binary, and `readguard`, which picks among them.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use serde_json::{Map, Value, json};

use crate::{
    arch::Arch,
    host,
    process::CommandExt,
    workspace::{self, VERSION},
};

pub fn build(binaries: &[(Arch, PathBuf)], dir: &Path) -> Result<()> {
    let staging = tempfile::tempdir()?;
    let mut platforms = Map::new();
    for (arch, binary) in binaries {
        let cpu = match arch {
            Arch::X86_64 => "x64",
            Arch::Arm64 => "arm64",
        };
        let name = format!("readguard-linux-{cpu}");
        let package = staging.path().join("node_modules").join(&name);
        pack(&package, json!({"name": name, "cpu": [cpu]}), binary, dir)?;
        platforms.insert(name, VERSION.into());
    }
    let manifest = json!({
        "name": "readguard",
        "bin": {"readguard": "readguard"},
        // Bundled, so that npm never asks a registry for these names, where a stranger could take them.
        "bundleDependencies": Vec::from_iter(platforms.keys()),
        "optionalDependencies": platforms,
    });
    let launcher = workspace::root().join("packaging/npm/readguard");
    pack(staging.path(), manifest, &launcher, dir)
}

fn pack(package: &Path, mut manifest: Value, program: &Path, dir: &Path) -> Result<()> {
    manifest["version"] = VERSION.into();
    manifest["description"] = "Stops AI agents from reading endless or harmful pseudo-files".into();
    manifest["license"] = env!("CARGO_PKG_LICENSE").into();
    manifest["os"] = json!(["linux"]);
    fs::create_dir_all(package)?;
    fs::write(package.join("package.json"), format!("{manifest:#}\n"))?;
    fs::copy(program, package.join("readguard"))?;
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        fs::copy(workspace::root().join(licence), package.join(licence))?;
    }
    Command::new(host::require("npm", "npm")?)
        .args(["pack", "--silent", "--offline", "--pack-destination"])
        .arg(dir)
        .current_dir(package)
        .bytes()
        .map(drop)
}
