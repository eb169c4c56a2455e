//! Downloads from Debian's archive, with an apt that has a private state and installs nothing.

use std::{fs, path::Path, process::Command};

use anyhow::Result;
use tempfile::TempDir;

use crate::{arch::Arch, host, process::CommandExt};

const MIRROR: &str = "http://deb.debian.org/debian";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub fn mirror() -> String {
    std::env::var("READGUARD_DEBIAN_MIRROR").unwrap_or_else(|_| MIRROR.into())
}

pub struct DebianArchive {
    state: TempDir,
    arch: Arch,
}

impl DebianArchive {
    /// Fetches the signed index of `suite`, against which apt checks every download.
    pub fn open(suite: &str, arch: Arch) -> Result<Self> {
        host::require("apt-get", "apt")?;
        host::require(KEYRING, "debian-archive-keyring")?;
        let mirror = mirror();
        let state = TempDir::new()?;
        fs::create_dir_all(state.path().join("lists/partial"))?;
        fs::write(
            state.path().join("sources.list"),
            format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n"),
        )?;
        let archive = Self { state, arch };
        archive.apt("apt-get").args(["-qq", "update"]).run()?;
        Ok(archive)
    }

    /// The names of the packages that `package` depends on.
    pub fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        let listing = self.apt("apt-cache").args(["depends", package]).text()?;
        let lines = listing.lines().map(str::trim);
        let names = lines.filter_map(|line| line.strip_prefix("Depends: "));
        Ok(names.map(str::to_owned).collect())
    }

    pub fn unpack(&self, package: &str, into: &Path) -> Result<()> {
        let downloads = TempDir::new()?;
        self.apt("apt-get")
            .args(["-qq", "download", package])
            .current_dir(&downloads)
            .run()?;
        unpack_all(downloads.path(), into)
    }

    pub fn unpack_with_dependencies(&self, packages: &[&str], into: &Path) -> Result<()> {
        let downloads = self.state.path().join("archives");
        fs::create_dir_all(downloads.join("partial"))?;
        self.apt("apt-get")
            .args(["-qq", "-o", "Debug::NoLocking=true", "install"])
            .args(["--download-only", "--no-install-recommends"])
            .args(packages)
            .run()?;
        unpack_all(&downloads, into)
    }

    fn apt(&self, program: &str) -> Command {
        let state = self.state.path().display();
        let arch = self.arch.debian_name();
        let mut apt = Command::new(program);
        apt.env("LC_ALL", "C");
        for option in [
            format!("Dir::State={state}"),
            format!("Dir::Cache={state}"),
            format!("Dir::Etc::SourceList={state}/sources.list"),
            "Dir::Etc::SourceParts=/dev/null".into(),
            "Dir::State::Status=/dev/null".into(),
            format!("APT::Architecture={arch}"),
            format!("APT::Architectures={arch}"),
            "APT::Update::Error-Mode=any".into(),
            // apt's own user cannot enter our private directories.
            "APT::Sandbox::User=root".into(),
            "Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false".into(),
            "Acquire::Languages=none".into(),
            "Acquire::Retries=3".into(),
        ] {
            apt.arg("-o").arg(option);
        }
        apt
    }
}

fn unpack_all(downloads: &Path, into: &Path) -> Result<()> {
    for entry in fs::read_dir(downloads)? {
        let file = entry?.path();
        if file.extension().is_some_and(|extension| extension == "deb") {
            Command::new("dpkg-deb")
                .arg("-x")
                .arg(file)
                .arg(into)
                .run()?;
        }
    }
    Ok(())
}
