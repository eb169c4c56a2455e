//! Disk images: a Debian system, and a directory of files to go with it.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use sha2::{Digest, Sha256};

use crate::{cache, debian, host, process::CommandExt};

const SUITE: &str = "trixie";
const BASE: &str = "systemd-sysv,udev,dbus,kmod,procps,iproute2,linux-image-cloud-amd64,zstd";
const CUSTOMIZE: &str = include_str!("customize.sh");
/// Images are sparse, so unused room costs nothing.
const SIZE: u64 = 8 << 30;

/// Returns a directory with `vmlinuz`, `initrd.img` and `root.ext4`, built once for each set of
/// `packages`.
pub fn system(packages: &[&str]) -> Result<PathBuf> {
    let include = [&[BASE], packages].concat().join(",");
    let recipe = Sha256::digest(format!("{include}{CUSTOMIZE}"));
    let name = format!("debian-{SUITE}-{}", hex::encode(&recipe[..4]));
    cache::entry(&name, |dir| {
        let (tree, hook) = (dir.join("tree"), dir.join("customize.sh"));
        fs::write(&hook, CUSTOMIZE)?;
        host::as_root(host::require("mmdebstrap", "mmdebstrap")?)
            .current_dir(dir)
            .args(["--quiet", "--variant=apt", "--architectures=amd64"])
            .arg("--aptopt=Acquire::Retries \"3\"")
            .arg("--dpkgopt=force-unsafe-io")
            .arg(format!("--include={include}"))
            .arg("--customize-hook=sh ./customize.sh \"$1\"")
            .args([SUITE, "tree", &debian::mirror()])
            .run()?;
        format(host::as_root(mke2fs()?), &tree, &dir.join("root.ext4"))?;
        let mut remove = host::as_root("rm");
        remove.args(["-rf", "--one-file-system"]).arg(tree).run()
    })
}

pub fn from_dir(dir: &Path, image: &Path) -> Result<()> {
    format(Command::new(mke2fs()?), dir, image)
}

fn mke2fs() -> Result<PathBuf> {
    host::require("/sbin/mke2fs", "e2fsprogs")
}

fn format(mut mke2fs: Command, dir: &Path, image: &Path) -> Result<()> {
    File::create(image)?.set_len(SIZE)?;
    mke2fs
        .args(["-q", "-t", "ext4", "-O", "^has_journal", "-d"])
        .args([dir, image])
        .run()
}
