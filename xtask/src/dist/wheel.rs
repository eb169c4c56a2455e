//! The Python wheel, which maturin builds from `pyproject.toml`.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};

use crate::{arch::Arch, process::CommandExt, product, python, workspace};

const MATURIN: &str = "maturin==1.16.0";
const WHEEL: &str = "wheel==0.45.1";

pub fn build(arch: Arch, dir: &Path) -> Result<()> {
    let (staging, name) = (tempfile::tempdir()?, arch.name());
    let mut maturin = workspace::command(python::venv(MATURIN)?.join("bin/maturin"));
    maturin.args([
        "build",
        "--release",
        "--compatibility=manylinux2014",
        "--out",
    ]);
    maturin.arg(staging.path());
    maturin.args(product::is_minimal().then_some("--no-default-features"));
    product::link_statically(&mut maturin, arch)?;
    maturin.run()?;
    let wheel = fs::read_dir(&staging)?
        .next()
        .context("maturin wrote no wheel")??;
    // A static binary runs on Alpine too, but maturin gives that tag only to a musl target.
    let tagged = Command::new(python::venv(WHEEL)?.join("bin/wheel"))
        .args(["tags", &format!("--platform-tag=+musllinux_1_1_{name}")])
        .arg(wheel.path())
        .text()?;
    fs::copy(staging.path().join(&tagged), dir.join(&tagged))?;
    Ok(())
}
