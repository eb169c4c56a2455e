//! Runs the release workflow's steps against a registry on loopback, and pulls back what they pushed.

use std::{
    fs,
    net::{SocketAddr, TcpListener, TcpStream},
    path::Path,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};

use crate::{
    arch::Arch,
    chart::Helm,
    conda, dist,
    process::CommandExt,
    release::{
        self, ImageRegistry,
        publish::{self, ATTACHMENTS, oras},
    },
    workspace::VERSION,
};

const ARCHITECTURES: [Arch; 2] = [Arch::X86_64, Arch::Arm64];

pub fn run() -> Result<()> {
    let crane = conda::programs("crane-0.21", &["crane=0.21"])?.join("crane");
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let registry = ImageRegistry {
        repository: format!("{address}/owner/readguard"),
    };
    let arch = ARCHITECTURES.into();
    release::build(&format!("v{VERSION}"), &registry, &dist::Args { arch })?;

    let mut server = Command::new(&crane)
        .args(["registry", "serve", "--address", &address.to_string()])
        .stderr(Stdio::null())
        .spawn()?;
    let outcome = await_registry(address)
        .and_then(|()| publish::run(&registry))
        .and_then(|()| pull_back(&crane, &registry));
    server.kill()?;
    server.wait()?;
    outcome
}

fn await_registry(address: SocketAddr) -> Result<()> {
    let is_up = |_| {
        thread::sleep(Duration::from_millis(100));
        TcpStream::connect(address).is_ok()
    };
    ensure!((0..100).any(is_up), "the registry did not start");
    Ok(())
}

fn pull_back(crane: &Path, registry: &ImageRegistry) -> Result<()> {
    let built = |suffix: &str| fs::read(dist::dir().join(format!("readguard-{VERSION}{suffix}")));
    for arch in ARCHITECTURES {
        let files = Command::new(crane)
            .args([
                "export",
                "--platform",
                &format!("linux/{}", arch.debian_name()),
            ])
            .args([&registry.image(), "-"])
            .bytes()?;
        let root = tempfile::tempdir()?;
        tar::Archive::new(files.as_slice()).unpack(&root)?;
        let binary = fs::read(root.path().join("usr/bin/readguard"))?;
        check(
            &format!("the image for {} holds that binary", arch.name()),
            binary == built(&format!("-{}-linux", arch.name()))?,
        )?;
    }

    let attached = oras()?
        .args(["discover", "--format=json", &registry.image()])
        .args(registry.flags())
        .text()?;
    for (_, media_type) in ATTACHMENTS {
        check(
            &format!("{media_type} is attached to it"),
            attached.contains(media_type),
        )?;
    }
    let digest = Command::new(crane)
        .args(["digest", &registry.image()])
        .text()?;
    check(
        "the provenance names its digest",
        String::from_utf8(built(".intoto.json")?)?.contains(digest.trim_start_matches("sha256:")),
    )?;

    for helm in Helm::ALL {
        let manifests = Command::new(helm.program()?)
            .args([
                "template",
                &format!("{}/readguard", registry.charts()),
                "--version",
                VERSION,
            ])
            .args(registry.flags())
            .text()?;
        check(
            &format!(
                "Helm {} pulls a chart that runs it, with no value set",
                helm.release()
            ),
            manifests.contains(&format!("image: {:?}", registry.image())),
        )?;
    }
    Ok(())
}

fn check(claim: &str, holds: bool) -> Result<()> {
    ensure!(holds, "FAILED  {claim}");
    println!("ok  {claim}");
    Ok(())
}
