//! The directory that the benchmark runs in: its input files, and for a guest its programs too.
//!
//! A guest unpacks it into a tmpfs, because any wait for the host would make its clock jump.

use std::{
    ffi::OsString,
    fmt::Write,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{arch::Arch, cache, debian::DebianArchive, host, process::CommandExt};

const DIRECTORIES: usize = 50;
const FILES_IN_EACH: usize = 100;
const LINES_IN_EACH: usize = 100;
const HEADERS: [&str; 8] = [
    "errno", "fcntl", "pthread", "signal", "stdio", "stdlib", "string", "unistd",
];
/// The programs that a guest needs, each with its Debian package.
const PROGRAMS: [(&str, &str); 9] = [
    ("rg", "ripgrep"),
    ("git", "git"),
    ("ps", "procps"),
    ("as", "binutils"),
    ("unshare", "util-linux"),
    ("sh", "dash"),
    ("cat", "coreutils"),
    ("env", "coreutils"),
    ("true", "coreutils"),
];

pub struct RootFs(TempDir);

impl RootFs {
    pub fn new(readguard: &Path, bench: &Path) -> Result<Self> {
        let rootfs = Self(tempfile::tempdir()?);
        for (program, package) in PROGRAMS.into_iter().chain([("cc", "gcc")]) {
            host::require(program, package)?;
        }
        rootfs.copy(readguard, "bin/readguard")?;
        rootfs.copy(bench, "bin/bench")?;
        write_tree(&rootfs.work().join("tree"))?;
        let includes = HEADERS.map(|header| format!("#include <{header}.h>\n"));
        let main = "int main(int count, char **words) { return puts(words[count - 1]); }\n";
        fs::write(rootfs.work().join("unit.c"), includes.concat() + main)?;
        Ok(rootfs)
    }

    pub fn bin(&self) -> PathBuf {
        self.0.path().join("bin")
    }

    /// For `env`: a `PATH` that starts with its programs.
    pub fn path_variable(&self) -> OsString {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        OsString::from_iter(["PATH=".into(), self.bin().into(), ":".into(), inherited])
    }

    pub fn work(&self) -> PathBuf {
        self.0.path().join("work")
    }

    /// Adds programs and libraries to make a complete root, and returns it as a tar archive.
    pub fn pack(&self, with_perf: bool) -> Result<tempfile::NamedTempFile> {
        let perf = with_perf.then_some(("perf", "linux-perf"));
        for (program, package) in PROGRAMS.into_iter().chain(perf) {
            self.copy(&host::require(program, package)?, format!("bin/{program}"))?;
        }
        self.copy(&apparmor_parser()?, "bin/apparmor_parser")?;
        for program in fs::read_dir(self.bin())? {
            self.mirror(host::libraries(&program?.path())?)?;
        }
        self.add_compiler()?;
        self.mirror(["/etc/passwd".into()])?;

        let archive = tempfile::NamedTempFile::new()?;
        let mut tar = tar::Builder::new(archive.as_file());
        tar.follow_symlinks(false);
        tar.append_dir_all(".", self.0.path())?;
        tar.into_inner()?;
        Ok(archive)
    }

    /// The compiler finds its parts by its own path, so each part keeps its path on the host.
    fn add_compiler(&self) -> Result<()> {
        let cc_output = |flags: &[&str]| {
            let mut cc = Command::new("cc");
            cc.args(flags).current_dir(self.work()).text()
        };
        let driver = host::require("cc", "gcc")?.canonicalize()?;
        std::os::unix::fs::symlink(&driver, self.bin().join("cc"))?;
        for program in [driver, cc_output(&["-print-prog-name=cc1"])?.into()] {
            self.mirror(host::libraries(&program)?)?;
            self.mirror([program])?;
        }
        self.mirror(host::absolute_paths(&cc_output(&["-O2", "-M", "unit.c"])?))
    }

    /// Copies files of the host to the same paths in this root.
    fn mirror(&self, files: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        (files.into_iter()).try_for_each(|file| self.copy(&file, file.strip_prefix("/")?))
    }

    fn copy(&self, file: &Path, to: impl AsRef<Path>) -> Result<()> {
        let to = self.0.path().join(to);
        fs::create_dir_all(to.parent().unwrap_or(&to))?;
        fs::copy(file, to).with_context(|| format!("cannot copy {}", file.display()))?;
        Ok(())
    }
}

/// A git repository of source files of 4 KiB, each with one needle.
fn write_tree(tree: &Path) -> Result<()> {
    for directory in 0..DIRECTORIES {
        let path = tree.join(format!("module{directory}"));
        fs::create_dir_all(&path)?;
        for file in 0..FILES_IN_EACH {
            let mut text = format!("// needle {directory} {file}\n");
            for line in 0..LINES_IN_EACH {
                writeln!(text, "let value_{line:03} = compute(input, {line:03}, 0);")?;
            }
            fs::write(path.join(format!("part{file}.rs")), text)?;
        }
    }
    let git = |words: &[&str]| Command::new("git").args(words).current_dir(tree).run();
    git(&["init", "--quiet"])?;
    git(&["add", "."])
}

/// Unpacked and not installed, since installing it would load profiles on this machine.
fn apparmor_parser() -> Result<PathBuf> {
    let unpacked = cache::entry("apparmor", |dir| {
        DebianArchive::open("bookworm", Arch::native()?)?.unpack("apparmor", dir)
    })?;
    Ok(unpacked.join("sbin/apparmor_parser"))
}
