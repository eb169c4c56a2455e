//! Assembles `/payload`, which holds all that the guest needs, since it has no network.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde_json::json;
use tempfile::TempDir;

use super::platform::Platform;
use crate::{
    arch::Arch, cache, chart::Helm, conda, dist, guest, host::copy, image, image::oci, incident,
    product, python, workspace,
};

const KUBERNETES_PACKAGES: [&str; 3] = [
    "kubernetes-server=1.34",
    "kubernetes-node=1.34",
    "kubernetes-client=1.34",
];
const KUBERNETES_PROGRAMS: [&str; 5] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubectl",
    "kubelet",
];

pub fn assemble(platform: Platform, scenarios: &[String], readguard: &Path) -> Result<TempDir> {
    let payload = TempDir::new()?;
    // The guest has a user other than root.
    fs::set_permissions(&payload, Permissions::from_mode(0o755))?;
    let (bin, images) = (payload.path().join("bin"), payload.path().join("images"));
    fs::create_dir(&bin)?;
    fs::create_dir(&images)?;
    for source in [
        "deploy",
        "docs",
        "policies",
        "xtask/src/e2e/guest",
        "xtask/src/incident/search.py",
    ] {
        copy(&workspace::root().join(source), payload.path())?;
    }
    let archive = images.join("readguard.tar");
    image::write(readguard, Arch::X86_64, image::NAME, &archive)?;
    write_workload_image("workload:e2e", None, &images.join("workload.tar"))?;

    match platform {
        Platform::Kubernetes => {
            let programs = conda::programs("kubernetes-1.34", &KUBERNETES_PACKAGES)?;
            for program in KUBERNETES_PROGRAMS {
                copy(&programs.join(program), &bin)?;
            }
            let archive = images.join("self-guarded.tar");
            write_workload_image("self-guarded:e2e", Some(readguard), &archive)?;
            copy(&Helm::Four.program()?, &bin)?;
            copy(&Helm::Three.program()?, &bin.join("helm3"))?;
            if scenarios.iter().any(|name| name == "upgrade") {
                add_last_release(&payload.path().join("released"))?;
            }
        }
        Platform::Docker => {
            copy(&agent_python()?, &payload.path().join("python"))?;
            copy(readguard, &bin.join("readguard"))?;
        }
        Platform::Agents | Platform::Release => {}
        Platform::Deb => write_packages(readguard, payload.path())?,
    }
    Ok(payload)
}

/// Adds the last release's `deploy` directory and its image.
fn add_last_release(dir: &Path) -> Result<()> {
    let released = product::released(product::RELEASED, &["kubernetes"])?;
    fs::create_dir(dir)?;
    copy(&released.with_file_name("deploy"), dir)?;
    image::write(
        &released,
        Arch::X86_64,
        "localhost/released:0.1.0",
        &dir.join("image.tar"),
    )
}

/// The package, and a later version of it to upgrade to.
fn write_packages(readguard: &Path, payload: &Path) -> Result<()> {
    for (name, suffix) in [("current", ""), ("next", "+next")] {
        let dir = payload.join(name);
        fs::create_dir(&dir)?;
        let package = dist::DebPackage {
            arch: Arch::X86_64,
            version: &format!("{}{suffix}", workspace::VERSION),
            binary: readguard,
            native_binary: readguard,
        };
        package.build(&dir)?;
    }
    Ok(())
}

/// Busybox, for every pod and container under test. It is the pause image too.
fn write_workload_image(name: &str, readguard: Option<&Path>, archive: &Path) -> Result<()> {
    let mut layer = oci::ImageLayer::default();
    layer.copy(&guest::busybox(Arch::X86_64)?, "/bin/busybox")?;
    for applet in ["cat", "cp", "dd", "sh", "sleep"] {
        layer.link(format!("/bin/{applet}"), "busybox");
    }
    if let Some(binary) = readguard {
        layer.copy(binary, "/bin/readguard")?;
    }
    let reader = workspace::root().join("xtask/src/e2e/guest/reader.sh");
    layer.copy(&reader, "/bin/reader")?;
    // Overlayfs lists the image's own directories first, so a search reaches /proc before
    // the mounts.
    layer.dir("/proc");
    let image = oci::OciImage {
        name,
        arch: Arch::X86_64,
        config: json!({ "Cmd": ["sleep", "86400"], "Env": ["PATH=/bin"] }),
        layer,
    };
    image.write(archive)
}

/// A Python with the agent's tools. Unlike a virtual environment, it works in a container.
fn agent_python() -> Result<PathBuf> {
    let name = format!("python-{}", incident::PACKAGE.replace("==", "-"));
    cache::entry(&name, |prefix| {
        conda::install(prefix, &["python=3.11", "pip"])?;
        python::pip_install(prefix, incident::PACKAGE)
    })
}
