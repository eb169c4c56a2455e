//! The Debian package.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{arch::Arch, host, process::CommandExt, workspace};

const POLICY: &str = "etc/readguard/policies/default.yaml";
const FLAGS: &str = "etc/default/readguard";
const FROM_CHECKOUT: &[(&str, &str)] = &[
    ("deploy/readguard.default", FLAGS),
    (
        "policies/examples/coding-agents.yaml",
        "usr/share/readguard/coding-agents.yaml",
    ),
    ("policies/default.yaml", POLICY),
    (
        "deploy/readguard.service",
        "usr/lib/systemd/system/readguard.service",
    ),
    ("README.md", "usr/share/doc/readguard/README.md"),
    ("LICENSE-MIT", "usr/share/doc/readguard/copyright"),
    ("LICENSE-APACHE", "usr/share/doc/readguard/LICENSE-APACHE"),
];
const COMPLETIONS: &[(&str, &str)] = &[
    ("bash", "usr/share/bash-completion/completions/readguard"),
    ("fish", "usr/share/fish/vendor_completions.d/readguard.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_readguard"),
];
const SCRIPTS: &[(&str, &str)] = &[
    ("DEBIAN/postinst", include_str!("postinst.sh")),
    ("DEBIAN/postrm", include_str!("postrm.sh")),
    ("DEBIAN/prerm", include_str!("prerm.sh")),
];
const PROGRAM: u32 = 0o755;
const DATA: u32 = 0o644;

pub struct DebPackage<'a> {
    pub arch: Arch,
    pub version: &'a str,
    pub binary: &'a Path,
    /// A `readguard` that runs on this machine, to write the man pages and completions.
    pub native_binary: &'a Path,
}

impl DebPackage<'_> {
    /// Writes the package into `dir`, and returns its path.
    pub fn build(&self, dir: &Path) -> Result<PathBuf> {
        let dpkg_deb = host::require("dpkg-deb", "dpkg")?;
        let root = tempfile::tempdir()?;
        let root = root.path();

        put(root, "usr/bin/readguard", PROGRAM, read(self.binary)?)?;
        for (source, path) in FROM_CHECKOUT {
            put(root, path, DATA, read(&workspace::root().join(source))?)?;
        }
        self.write_docs(root)?;
        for (path, script) in SCRIPTS {
            put(root, path, PROGRAM, script)?;
        }
        put(
            root,
            "DEBIAN/conffiles",
            DATA,
            format!("/{FLAGS}\n/{POLICY}\n"),
        )?;
        put(root, "DEBIAN/control", DATA, self.control(root)?)?;
        // Directories took their mode from the umask.
        Command::new("chmod")
            .args(["-R", "u=rwX,go=rX"])
            .arg(root)
            .run()?;

        let name = format!("readguard_{}_{}.deb", self.version, self.arch.debian_name());
        let deb = dir.join(name);
        Command::new(dpkg_deb)
            .args(["--root-owner-group", "-Zgzip", "--build"])
            .args([root, &deb])
            .bytes()?;
        Ok(deb)
    }

    fn write_docs(&self, root: &Path) -> Result<()> {
        let readguard = || Command::new(self.native_binary);
        for (shell, path) in COMPLETIONS {
            put(
                root,
                path,
                DATA,
                readguard().args(["completions", shell]).bytes()?,
            )?;
        }
        let pages = root.join("usr/share/man/man1");
        fs::create_dir_all(&pages)?;
        readguard().arg("man").arg(&pages).bytes()?;
        Command::new("gzip")
            .args(["-9", "--no-name", "--recursive"])
            .arg(pages)
            .run()
    }

    fn control(&self, root: &Path) -> Result<String> {
        let usage = Command::new("du")
            .args(["-sk", "--apparent-size"])
            .arg(root)
            .text()?;
        let kib = usage.split('\t').next().unwrap_or_default();
        Ok(format!(
            "Package: readguard
Version: {}
Architecture: {}
Maintainer: The readguard authors
Installed-Size: {kib}
Depends: mount, procps
Section: admin
Priority: optional
Description: stops AI agents from reading endless or harmful pseudo-files
 An eBPF guard that denies or caps reads of files such as /proc/*/pagemap and
 /dev/zero by the processes that a policy selects. Others are untouched.
",
            self.version,
            self.arch.debian_name(),
        ))
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn put(root: &Path, path: &str, mode: u32, content: impl AsRef<[u8]>) -> Result<()> {
    let path = root.join(path);
    fs::create_dir_all(path.parent().unwrap_or(root))?;
    fs::write(&path, content)?;
    Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
}
