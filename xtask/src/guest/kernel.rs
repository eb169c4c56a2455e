//! The kernels that guests boot, fetched once into the cache.

use std::{
    fs,
    io::{Seek, Write},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use sha2::{Digest, Sha256};

use super::modules;
use crate::{
    arch::Arch,
    cache,
    debian::DebianArchive,
    host,
    process::{CommandExt, value_name},
};

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum GuestKernel {
    #[value(name = "5.10")]
    V5_10,
    #[value(name = "6.1")]
    V6_1,
    #[default]
    #[value(name = "6.12")]
    V6_12,
    /// The newest in Debian's backports
    Newest,
    /// 6.12 on arm64
    Arm64,
    /// Debian 12's build of 6.12 for arm64, whose type information names the wrong `read_zero`
    Arm64Bookworm,
}

pub struct KernelFiles {
    /// What `uname -r` prints.
    pub release: String,
    pub image: PathBuf,
    /// A flat directory of the modules that guests use, with a `modules.dep`.
    pub modules: PathBuf,
}

impl GuestKernel {
    pub fn arch(self) -> Arch {
        match self {
            Self::Arm64 | Self::Arm64Bookworm => Arch::Arm64,
            _ => Arch::X86_64,
        }
    }

    fn suite(self) -> &'static str {
        match self {
            Self::V5_10 => "bullseye",
            Self::V6_1 => "bookworm",
            Self::V6_12 | Self::Arm64 => "trixie",
            Self::Newest => "trixie-backports",
            Self::Arm64Bookworm => "bookworm-backports",
        }
    }

    pub fn fetch(self) -> Result<KernelFiles> {
        let recipe = hex::encode(&Sha256::digest(modules::WANTED.join(" "))[..4]);
        let name = format!("linux-{}-{recipe}", value_name(self));
        let dir = cache::entry(&name, |dir| self.download(dir))?;
        Ok(KernelFiles {
            release: fs::read_to_string(dir.join("release"))?,
            image: dir.join("image"),
            modules: dir.join("modules"),
        })
    }

    /// Unpacks the kernel's packages whole, as installing them would, and returns its release.
    fn unpack(self, into: &Path) -> Result<String> {
        let archive = DebianArchive::open(self.suite(), self.arch())?;
        let latest = format!("linux-image-{}", self.arch().debian_name());
        let release = archive
            .dependencies(&latest)?
            .iter()
            .find_map(|name| Some(name.strip_prefix("linux-image-")?.to_owned()))
            .with_context(|| format!("{latest} names no kernel"))?;
        let image = format!("linux-image-{release}");
        // In recent kernels the image package is empty, and depends on packages that are
        // named after the release.
        let parts = archive.dependencies(&image)?.into_iter();
        for package in parts.filter(|name| name.ends_with(&release)).chain([image]) {
            archive.unpack(&package, into)?;
        }
        Ok(release)
    }

    fn download(self, dir: &Path) -> Result<()> {
        let unpacked = tempfile::tempdir_in(dir)?;
        let release = self.unpack(unpacked.path())?;
        let vmlinuz = [
            format!("boot/vmlinuz-{release}"),
            format!("usr/lib/modules/{release}/vmlinuz"),
        ]
        .map(|path| unpacked.path().join(path))
        .into_iter()
        .find(|path| path.is_file())
        .context("the kernel's packages hold no image")?;
        let image = match self.arch() {
            Arch::X86_64 => unwrap_bzimage(&vmlinuz)?,
            Arch::Arm64 => fs::read(&vmlinuz)?,
        };
        fs::write(dir.join("image"), image)?;
        fs::write(dir.join("release"), release)?;
        modules::copy_wanted(unpacked.path(), &dir.join("modules"))
    }
}

/// A static busybox, which is the guest's init and, on a foreign architecture, its whole userland.
pub fn busybox(arch: Arch) -> Result<PathBuf> {
    let dir = cache::entry(&format!("busybox-{}", arch.name()), |dir| {
        DebianArchive::open("trixie", arch)?.unpack("busybox-static", dir)
    })?;
    Ok(dir.join("usr/bin/busybox"))
}

/// The root of a guest that cannot run the host's programs. The tests rely on the sizes that GNU's
/// tools take and the errors that they print, and busybox's shell would prefer its own applets.
pub fn foreign_root(arch: Arch) -> Result<PathBuf> {
    cache::entry(&format!("root-{}", arch.name()), |dir| {
        let packages = ["coreutils", "dash", "diffutils", "grep", "util-linux"];
        DebianArchive::open("trixie", arch)?.unpack_with_dependencies(&packages, dir)?;
        // Each guest copies the root, and these are most of its files.
        Ok(fs::remove_dir_all(dir.join("usr/share"))?)
    })
}

/// The ELF kernel inside a bzImage. QEMU boots it directly, which saves the seconds that an
/// emulated CPU takes to decompress it. Offsets are from the kernel's `arch/x86/boot.rst`.
fn unwrap_bzimage(path: &Path) -> Result<Vec<u8>> {
    const TRUNCATED: &str = "the kernel image is truncated";
    let image = fs::read(path)?;
    let word_at = |offset: usize| {
        let bytes = image.get(offset..).and_then(<[u8]>::first_chunk);
        anyhow::Ok(u32::from_le_bytes(*bytes.context(TRUNCATED)?) as usize)
    };
    let setup_sectors = word_at(0x1f1)? & 0xff;
    let start = (setup_sectors + 1) * 512 + word_at(0x248)?;
    // The payload ends in its unpacked size, which decompressors take for garbage.
    let length = word_at(0x24c)?.saturating_sub(4);
    let decompressor = match word_at(start)? {
        0x587a_37fd => host::require("xz", "xz-utils")?,
        0xfd2f_b528 => host::require("zstd", "zstd")?,
        magic => bail!("the kernel is compressed in an unknown way ({magic:#x})"),
    };

    let mut payload = tempfile::tempfile()?;
    payload.write_all(image.get(start..start + length).context(TRUNCATED)?)?;
    payload.rewind()?;
    Command::new(decompressor).arg("-dc").stdin(payload).bytes()
}
