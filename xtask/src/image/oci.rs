//! Writes one-layer images as OCI archives.
//!
//! The same files always give the same bytes.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use crate::arch::Arch;

enum LayerEntry {
    Dir,
    Program(Vec<u8>),
    Link(PathBuf),
}

/// The files of an image, by their absolute paths.
#[derive(Default)]
pub struct ImageLayer(BTreeMap<PathBuf, LayerEntry>);

pub struct OciImage<'a> {
    /// The name with its tag, such as `readguard:0.2.0`.
    pub name: &'a str,
    pub arch: Arch,
    /// The `config` object of the image specification: `Entrypoint`, `Labels` and so on.
    pub config: Value,
    pub layer: ImageLayer,
}

impl ImageLayer {
    pub fn copy(&mut self, source: &Path, path: impl AsRef<Path>) -> Result<()> {
        let bytes = fs::read(source).with_context(|| format!("cannot read {}", source.display()));
        self.insert(path.as_ref(), LayerEntry::Program(bytes?));
        Ok(())
    }

    pub fn link(&mut self, path: impl AsRef<Path>, target: impl Into<PathBuf>) {
        self.insert(path.as_ref(), LayerEntry::Link(target.into()));
    }

    pub fn dir(&mut self, path: impl AsRef<Path>) {
        self.insert(path.as_ref(), LayerEntry::Dir);
    }

    fn insert(&mut self, path: &Path, entry: LayerEntry) {
        let path = path.strip_prefix("/").unwrap_or(path);
        let dirs = path.ancestors().skip(1);
        for dir in dirs.filter(|dir| dir.file_name().is_some()) {
            self.0.insert(dir.into(), LayerEntry::Dir);
        }
        self.0.insert(path.into(), entry);
    }

    fn to_tar(&self) -> io::Result<Vec<u8>> {
        let mut tar = Builder::new(Vec::new());
        for (path, entry) in &self.0 {
            let header = |kind, size| header(kind, 0o755, size);
            match entry {
                LayerEntry::Dir => {
                    tar.append_data(&mut header(EntryType::Directory, 0), path, io::empty())
                }
                LayerEntry::Program(bytes) => {
                    let mut header = header(EntryType::Regular, bytes.len());
                    tar.append_data(&mut header, path, bytes.as_slice())
                }
                LayerEntry::Link(target) => {
                    tar.append_link(&mut header(EntryType::Symlink, 0), path, target)
                }
            }?;
        }
        tar.into_inner()
    }
}

impl OciImage<'_> {
    /// Writes an archive that both OCI tools and `docker load` can read.
    pub fn write(&self, path: &Path) -> Result<()> {
        let mut tar = create(path)?;
        let [manifest, config, layer] = self.store(&mut tar)?;
        let docker = json!([{
            "Config": blob_path(&config),
            "RepoTags": [self.name],
            "Layers": [blob_path(&layer)],
        }]);
        append_json(&mut tar, "manifest.json", docker)?;
        finish(tar, self.name, manifest)
    }

    /// Returns the descriptors of the manifest, the configuration and the layer.
    fn store(&self, tar: &mut Builder<File>) -> Result<[Value; 3]> {
        let layer = blob(tar, "layer.v1.tar", &self.layer.to_tar()?)?;
        let config = json!({
            "architecture": self.arch.debian_name(),
            "os": "linux",
            "config": self.config,
            "rootfs": { "type": "layers", "diff_ids": [layer["digest"]] },
        });
        let config = blob(tar, "config.v1+json", config.to_string().as_bytes())?;
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": config,
            "layers": [layer],
        });
        let mut manifest = blob(tar, "manifest.v1+json", manifest.to_string().as_bytes())?;
        manifest["platform"] = json!({ "architecture": self.arch.debian_name(), "os": "linux" });
        Ok([manifest, config, layer])
    }
}

/// Writes the images of several architectures under one name, and returns its digest.
pub fn write_index(name: &str, images: &[OciImage], path: &Path) -> Result<String> {
    let mut tar = create(path)?;
    let manifests = images
        .iter()
        .map(|image| Ok(image.store(&mut tar)?[0].take()));
    let index = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.index.v1+json",
        "manifests": manifests.collect::<Result<Vec<_>>>()?,
    });
    let index = blob(&mut tar, "index.v1+json", index.to_string().as_bytes())?;
    let digest = index["digest"].as_str().unwrap_or_default().to_owned();
    finish(tar, name, index).map(|()| digest)
}

fn create(path: &Path) -> Result<Builder<File>> {
    let file = File::create(path).with_context(|| format!("cannot write {}", path.display()));
    Ok(Builder::new(file?))
}

/// Writes the index, which gives the descriptor `top` its name and tag.
fn finish(mut tar: Builder<File>, name: &str, mut top: Value) -> Result<()> {
    let (_, tag) = (name.rsplit_once(':'))
        .filter(|(_, tag)| !tag.contains('/'))
        .with_context(|| format!("give `{name}` a tag, such as `{name}:1`"))?;
    top["annotations"] = json!({
        "io.containerd.image.name": qualified(name),
        "org.opencontainers.image.ref.name": tag,
    });
    let index = json!({ "schemaVersion": 2, "manifests": [top] });
    append_json(&mut tar, "index.json", index)?;
    let layout = json!({ "imageLayoutVersion": "1.0.0" });
    append_json(&mut tar, "oci-layout", layout)?;
    Ok(tar.finish()?)
}

/// The name under which containerd looks for what a pod calls `name`.
fn qualified(name: &str) -> String {
    match name.split_once('/') {
        None => format!("docker.io/library/{name}"),
        Some((host, _)) if host == "localhost" || host.contains(['.', ':']) => name.into(),
        Some(_) => format!("docker.io/{name}"),
    }
}

/// Stores `bytes`, and returns their descriptor.
fn blob(tar: &mut Builder<impl Write>, kind: &str, bytes: &[u8]) -> io::Result<Value> {
    let descriptor = json!({
        "mediaType": format!("application/vnd.oci.image.{kind}"),
        "digest": format!("sha256:{}", hex::encode(Sha256::digest(bytes))),
        "size": bytes.len(),
    });
    append(tar, &blob_path(&descriptor), bytes)?;
    Ok(descriptor)
}

fn blob_path(descriptor: &Value) -> String {
    let digest = descriptor["digest"].as_str().unwrap_or_default();
    format!("blobs/{}", digest.replace(':', "/"))
}

fn append_json(tar: &mut Builder<File>, path: &str, json: Value) -> io::Result<()> {
    append(tar, path, json.to_string().as_bytes())
}

fn append(tar: &mut Builder<impl Write>, path: &str, bytes: &[u8]) -> io::Result<()> {
    let mut header = header(EntryType::Regular, 0o644, bytes.len());
    tar.append_data(&mut header, path, bytes)
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

#[cfg(test)]
mod tests {
    use super::qualified;

    #[test]
    fn names_are_qualified_as_the_kubelet_does() {
        assert_eq!(qualified("readguard:1"), "docker.io/library/readguard:1");
        assert_eq!(qualified("me/readguard:1"), "docker.io/me/readguard:1");
        assert_eq!(qualified("localhost/readguard:1"), "localhost/readguard:1");
        assert_eq!(qualified("host:5000/readguard:1"), "host:5000/readguard:1");
    }
}
