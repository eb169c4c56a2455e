//! Picks the few modules that guests need out of a kernel's thousands.

use std::{
    collections::BTreeMap,
    fmt::Write,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{host, process::CommandExt};

/// The modules that `init.sh` loads, then those that tests may load. A built-in module has no
/// file, and is passed over.
pub const WANTED: &[&str] = &[
    "virtio_pci",
    "virtio_console",
    "9pnet_virtio",
    "9p",
    "overlay",
    "unix_diag",
    "softdog",
    "loop",
    "zram",
    "lzo_rle",
    "ext4",
    "xfs",
    "btrfs",
    "crc32c_generic",
];

/// Copies the wanted modules and their dependencies, decompressed, and writes `modules.dep`.
pub fn copy_wanted(unpacked: &Path, into: &Path) -> Result<()> {
    let mut copier = ModuleCopier {
        available: index(unpacked)?,
        copied: BTreeMap::new(),
        into,
    };
    fs::create_dir(into)?;
    for name in WANTED {
        if copier.available.contains_key(*name) {
            copier.copy(name)?;
        }
    }
    let mut listing = String::new();
    for (name, needs) in &copier.copied {
        // modprobe loads a line from right to left.
        let needs: String = needs
            .iter()
            .rev()
            .map(|need| format!(" {need}.ko"))
            .collect();
        writeln!(listing, "{name}.ko:{needs}")?;
    }
    Ok(fs::write(into.join("modules.dep"), listing)?)
}

struct ModuleCopier<'a> {
    available: BTreeMap<String, PathBuf>,
    /// Each module copied so far, with all that it needs in the order of loading.
    copied: BTreeMap<String, Vec<String>>,
    into: &'a Path,
}

impl ModuleCopier<'_> {
    fn copy(&mut self, name: &str) -> Result<Vec<String>> {
        if let Some(needs) = self.copied.get(name) {
            return Ok(needs.clone());
        }
        let path = self.available.get(name);
        let module = read(path.with_context(|| format!("the module {name} is missing"))?)?;
        let mut needs = Vec::new();
        for direct in dependencies(&module) {
            for need in self.copy(&direct)?.into_iter().chain([direct]) {
                if !needs.contains(&need) {
                    needs.push(need);
                }
            }
        }
        fs::write(self.into.join(format!("{name}.ko")), module)?;
        self.copied.insert(name.to_owned(), needs.clone());
        Ok(needs)
    }
}

fn index(unpacked: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let mut find = Command::new("find");
    let listing = find.arg(unpacked).args(["-name", "*.ko*"]).text()?;
    let named = listing.lines().filter_map(|line| {
        let (name, _) = line.rsplit('/').next()?.split_once(".ko")?;
        Some((name.replace('-', "_"), PathBuf::from(line)))
    });
    Ok(named.collect())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let decompressor = match path.extension().and_then(|extension| extension.to_str()) {
        Some("xz") => host::require("xz", "xz-utils")?,
        Some("zst") => host::require("zstd", "zstd")?,
        _ => return Ok(fs::read(path)?),
    };
    Command::new(decompressor).arg("-dc").arg(path).bytes()
}

/// Reads the `depends=` string of a module's `.modinfo` section.
fn dependencies(module: &[u8]) -> Vec<String> {
    let mut strings = module.split(|&byte| byte == 0);
    let list = strings.find_map(|string| string.strip_prefix(b"depends="));
    String::from_utf8_lossy(list.unwrap_or_default())
        .split_terminator(',')
        .map(|name| name.replace('-', "_"))
        .collect()
}
