//! The archive that a guest boots from: busybox, modules, `init.sh` and the job.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{BufWriter, Cursor, Write},
    iter,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use cpio::NewcBuilder;

use super::{
    kernel::{self, KernelFiles},
    options::{Guest, GuestCommand},
};
use crate::{
    process::{CommandExt, value_name},
    workspace,
};

const DIR: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;
const DATA: u32 = 0o100_644;

/// Variables that the job inherits: those that the host's programs need to find their parts.
const INHERITED: &[&str] = &[
    "CARGO_HOME",
    "HOME",
    "NO_COLOR",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "RUST_BACKTRACE",
    "RUST_LOG",
];

pub fn write(path: &Path, guest: &Guest, files: &KernelFiles, job: &GuestCommand) -> Result<()> {
    let busybox = fs::read(kernel::busybox(guest.kernel.arch())?)?;
    let modules = format!("lib/modules/{}", files.release);
    let mut entries = vec![
        entry("busybox", PROGRAM, busybox),
        entry("init", PROGRAM, include_bytes!("init.sh").into()),
        entry("settings", DATA, init_settings(guest)?),
        entry("job", DATA, script(job)?),
        entry("lib", DIR, Vec::new()),
        entry("lib/modules", DIR, Vec::new()),
        entry(&modules, DIR, Vec::new()),
    ];
    for module in fs::read_dir(&files.modules)? {
        let module = module?;
        let name = format!("{modules}/{}", module.file_name().display());
        entries.push(entry(&name, DATA, fs::read(module.path())?));
    }
    let archive = BufWriter::new(File::create(path)?);
    Ok(cpio::write_cpio(entries.into_iter(), archive)?.flush()?)
}

fn entry(name: &str, mode: u32, content: Vec<u8>) -> (NewcBuilder, Cursor<Vec<u8>>) {
    (NewcBuilder::new(name).mode(mode), Cursor::new(content))
}

fn init_settings(guest: &Guest) -> Result<Vec<u8>> {
    let cgroups = value_name(guest.cgroups);
    let (arch, mut text) = (guest.kernel.arch(), Vec::new());
    if !arch.is_native() {
        text.extend(b"foreign_root=");
        text.extend(quote([kernel::foreign_root(arch)?.canonicalize()?])?);
    }
    write!(text, " cgroups={cgroups} workspace=")?;
    text.extend(quote([workspace::root()])?);
    text.extend(b" target_dir=");
    text.extend(quote([workspace::target_dir()])?);
    Ok(text)
}

fn script(job: &GuestCommand) -> Result<Vec<u8>> {
    let inherited = INHERITED
        .iter()
        .filter_map(|&name| Some((name, env::var_os(name)?)));
    let variables = iter::once(("PATH", search_path()?))
        .chain([("READGUARD_GUEST", "1".into())])
        .chain(inherited)
        .chain(job.env.iter().cloned());

    let mut text = Vec::new();
    for (name, value) in variables {
        write!(text, "export {name}=")?;
        text.extend(quote([value])?);
        text.push(b'\n');
    }
    text.extend(b"cd ");
    text.extend(quote([&job.dir])?);
    // Run it through the host's `env`: busybox's shell would prefer its own applets to the PATH.
    text.extend(b" 2>/dev/null\nexec /usr/bin/env -- ");
    text.extend(quote(&job.command)?);
    Ok(text)
}

/// The host's `PATH`, led by the real Python and Rust: under emulation the shims of pyenv and
/// rustup take many seconds to find them.
fn search_path() -> Result<OsString> {
    let output = |program: &str, args: &[&str]| Command::new(program).args(args).text().ok();
    let python = output("python3", &["-c", "import sys; print(sys.prefix)"]);
    let rust = output("rustc", &["--print", "sysroot"]);
    let real = rust
        .into_iter()
        .chain(python)
        .filter(|prefix| prefix != "/usr");
    let inherited = env::var_os("PATH").unwrap_or_default();
    let standard = ["/usr/sbin", "/usr/bin", "/sbin", "/bin"];
    let dirs = real
        .map(|prefix| Path::new(&prefix).join("bin"))
        .chain(env::split_paths(&inherited))
        .chain(standard.map(PathBuf::from));
    Ok(env::join_paths(dirs)?)
}

fn quote(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Vec<u8>> {
    let words: Vec<_> = words.into_iter().collect();
    let bytes = words.iter().map(|word| word.as_ref().as_bytes());
    Ok(shlex::bytes::try_join(bytes)?)
}
