//! The dev-container feature, with the binaries inside it, so that building an image fetches nothing.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{arch::Arch, host, process::CommandExt, workspace};

pub fn build(binaries: &[(Arch, PathBuf)], dir: &Path) -> Result<()> {
    let staging = tempfile::tempdir()?;
    let feature = staging.path().join("readguard");
    host::copy(&workspace::root().join("packaging/devcontainer"), &feature)?;
    for (arch, binary) in binaries {
        fs::copy(binary, feature.join(format!("readguard-{}", arch.name())))?;
    }
    Command::new("tar")
        .args(["--create", "--gzip", "--owner=0", "--group=0", "--file"])
        // The specification sets this name.
        .arg(dir.join("devcontainer-feature-readguard.tgz"))
        .arg(".")
        .current_dir(feature)
        .run()
}

#[cfg(test)]
mod tests {
    use crate::workspace::{self, VERSION};

    #[test]
    fn the_feature_and_the_plugin_have_this_version() {
        for file in [
            "devcontainer/devcontainer-feature.json",
            "claude-plugin/.claude-plugin/plugin.json",
        ] {
            let text = workspace::read(&format!("packaging/{file}")).unwrap();
            let manifest: serde_json::Value = serde_json::from_str(&text).unwrap();
            assert_eq!(manifest["version"], VERSION, "{file}");
        }
    }
}
