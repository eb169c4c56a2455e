//! A package with all that it depends on, so that its programs run on an older host too.

use std::{path::PathBuf, process::Command};

use anyhow::Result;

use super::DebianArchive;
use crate::{arch::Arch, cache};

const SUITE: &str = "trixie";

pub struct PackageBundle {
    pub root: PathBuf,
}

impl PackageBundle {
    pub fn fetch(package: &str) -> Result<Self> {
        let root = cache::entry(&format!("{package}-{SUITE}"), |dir| {
            DebianArchive::open(SUITE, Arch::native()?)?.unpack_with_dependencies(&[package], dir)
        })?;
        Ok(Self { root })
    }

    /// Runs a program of `/usr/bin` under the bundle's own loader and libraries.
    pub fn command(&self, program: &str) -> Result<Command> {
        let arch = Arch::native()?;
        let libraries = self.root.join(format!("usr/lib/{}-linux-gnu", arch.name()));
        let mut command = Command::new(libraries.join(match arch {
            Arch::X86_64 => "ld-linux-x86-64.so.2",
            Arch::Arm64 => "ld-linux-aarch64.so.1",
        }));
        command.arg("--library-path").arg(libraries);
        command.arg(self.root.join("usr/bin").join(program));
        Ok(command)
    }
}
