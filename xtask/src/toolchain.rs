//! Building for targets whose standard library is not installed.

use std::{ffi::OsString, path::PathBuf, process::Command};

use anyhow::{Context, Result};

use crate::{cache, conda, process::CommandExt};

const LIBRARY: &str = "lib/rustlib/src/rust/library";

pub struct Toolchain {
    /// Its name in rustup, or `None` for the toolchain in use.
    name: Option<OsString>,
}

impl Toolchain {
    pub fn current() -> Self {
        Self { name: None }
    }

    /// The toolchain of exactly this release, installed by rustup if it is not the one in use.
    pub fn release(release: &str) -> Result<Self> {
        if Self::current().version()? == release {
            return Ok(Self::current());
        }
        Command::new("rustup")
            .args(["toolchain", "install", release, "--no-self-update"])
            .args(["--profile", "minimal", "--component", "clippy,rust-src"])
            .run()
            .with_context(|| format!("this needs Rust {release}"))?;
        let name = Some(release.into());
        Ok(Self { name })
    }

    /// A program that ships with the compiler, such as `rust-objcopy`.
    pub fn tool(&self, name: &str) -> Result<Command> {
        let libraries = PathBuf::from(self.rustc(&["--print", "target-libdir"])?);
        let mut tool = Command::new(libraries.with_file_name("bin").join(name));
        tool.env("LD_LIBRARY_PATH", self.sysroot()?.join("lib"));
        Ok(tool)
    }

    /// Makes a cargo command build `crates` of the standard library from source, and returns where
    /// that source is.
    pub fn build_std(&self, cargo: &mut Command, crates: &str) -> Result<PathBuf> {
        let source = self.library_source()?;
        self.select(cargo)
            .arg(format!("-Zbuild-std={crates}"))
            .env("RUSTC_BOOTSTRAP", "1")
            // Cargo has no other setting for a standard library source outside the sysroot.
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", &source);
        Ok(source)
    }

    /// Makes a cargo command build for `target`, from the standard library's source if rustup
    /// cannot supply it built.
    pub fn build_for(&self, cargo: &mut Command, target: &str) -> Result<()> {
        cargo.args(["--target", target]);
        let libraries = self.rustc(&["--print", "target-libdir", "--target", target])?;
        if !PathBuf::from(libraries).exists() && !self.rustup(&["target", "add", target]) {
            self.build_std(cargo, "std,panic_abort")?;
        }
        Ok(())
    }

    fn library_source(&self) -> Result<PathBuf> {
        let installed = self.sysroot()?.join(LIBRARY);
        let version = self.version()?;
        let entry = format!("rust-src-{version}");
        let cached = cache::root()?.join(&entry).exists();
        if installed.exists() || (!cached && self.rustup(&["component", "add", "rust-src"])) {
            return Ok(installed);
        }
        let prefix = cache::entry(&entry, |prefix| {
            conda::install(prefix, &["--no-deps", &format!("rust-src={version}")])
                .context("`rustup component add rust-src` failed too")
        })?;
        Ok(prefix.join(LIBRARY))
    }

    fn version(&self) -> Result<String> {
        let line = self.rustc(&["--version"])?;
        let version = line.split(' ').nth(1).context("rustc gave no version")?;
        Ok(version.to_owned())
    }

    fn sysroot(&self) -> Result<PathBuf> {
        Ok(self.rustc(&["--print", "sysroot"])?.into())
    }

    fn rustc(&self, args: &[&str]) -> Result<String> {
        self.select(&mut Command::new("rustc")).args(args).text()
    }

    fn rustup(&self, args: &[&str]) -> bool {
        let mut rustup = Command::new("rustup");
        self.select(&mut rustup).args(args).succeeds()
    }

    fn select<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.envs(self.name.iter().map(|name| ("RUSTUP_TOOLCHAIN", name)))
    }
}
