//! The files that the work is done on, and for a guest, the programs that do it.
//!
//! A guest unpacks them in its memory. Any wait for the host would make its clock jump.

use std::{
    ffi::OsString,
    fmt::Write,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{arch::Arch, cache, debian::Archive, host, process::CommandExt};

const DIRECTORIES: usize = 50;
const FILES_IN_EACH: usize = 100;
const LINES_IN_EACH: usize = 100;
const HEADERS: [&str; 8] = [
    "errno", "fcntl", "pthread", "signal", "stdio", "stdlib", "string", "unistd",
];
/// Each with its Debian package.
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

pub struct Stage(TempDir);

impl Stage {
    pub fn new(readguard: &Path, bench: &Path) -> Result<Self> {
        let stage = Self(tempfile::tempdir()?);
        for (program, package) in PROGRAMS.into_iter().chain([("cc", "gcc")]) {
            host::require(program, package)?;
        }
        stage.copy(readguard, "bin/readguard")?;
        stage.copy(bench, "bin/bench")?;
        write_tree(&stage.work().join("tree"))?;
        let includes = HEADERS.map(|header| format!("#include <{header}.h>\n"));
        let main = "int main(int count, char **words) { return puts(words[count - 1]); }\n";
        fs::write(stage.work().join("unit.c"), includes.concat() + main)?;
        Ok(stage)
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

    /// Makes it a whole root, and returns an archive of that.
    pub fn pack(&self, with_perf: bool) -> Result<tempfile::NamedTempFile> {
        let perf = with_perf.then_some(("perf", "linux-perf"));
        for (program, package) in PROGRAMS.into_iter().chain(perf) {
            self.copy(&host::require(program, package)?, format!("bin/{program}"))?;
        }
        self.copy(&apparmor_parser()?, "bin/apparmor_parser")?;
        for program in fs::read_dir(self.bin())? {
            self.add_libraries(&program?.path())?;
        }
        self.add_compiler()?;
        self.mirror("/etc/passwd".as_ref())?;

        let archive = tempfile::NamedTempFile::new()?;
        let mut tar = tar::Builder::new(archive.as_file());
        tar.follow_symlinks(false);
        tar.append_dir_all(".", self.0.path())?;
        tar.into_inner()?;
        Ok(archive)
    }

    /// The compiler finds its parts by its own path, so they all keep theirs.
    fn add_compiler(&self) -> Result<()> {
        let ask = |flags: &[&str]| {
            let mut cc = Command::new("cc");
            cc.args(flags).current_dir(self.work()).text()
        };
        let driver = host::require("cc", "gcc")?.canonicalize()?;
        std::os::unix::fs::symlink(&driver, self.bin().join("cc"))?;
        for program in [driver, ask(&["-print-prog-name=cc1"])?.into()] {
            self.mirror(&program)?;
            self.add_libraries(&program)?;
        }
        self.mirror_paths_in(&ask(&["-O2", "-M", "unit.c"])?)
    }

    fn add_libraries(&self, program: &Path) -> Result<()> {
        // It fails for a static program, which needs none.
        let listing = Command::new("ldd").arg(program).output()?;
        self.mirror_paths_in(&String::from_utf8_lossy(&listing.stdout))
    }

    fn mirror_paths_in(&self, text: &str) -> Result<()> {
        (text.split_whitespace().filter(|word| word.starts_with('/')))
            .try_for_each(|path| self.mirror(path.as_ref()))
    }

    fn mirror(&self, file: &Path) -> Result<()> {
        self.copy(file, file.strip_prefix("/")?)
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
    let unpacked = cache::entry("apparmor", |folder| {
        Archive::open("bookworm", Arch::native()?)?.unpack("apparmor", folder)
    })?;
    Ok(unpacked.join("sbin/apparmor_parser"))
}
