//! The crates that are linked into the binaries, as a CycloneDX bill of materials.
//!
//! `Cargo.lock` will not do, since it also lists the crates of the tests, of xtask and of other systems.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{
    arch::Arch,
    process::CommandExt,
    workspace::{self, VERSION},
};

pub fn of(architectures: &[Arch]) -> Result<Value> {
    let targets = architectures.iter().map(|arch| {
        (
            "guard-userspace",
            format!("{}-unknown-linux-gnu", arch.name()),
        )
    });
    let mut lines = BTreeSet::new();
    for (package, target) in targets.chain([("guard-ebpf", "bpfel-unknown-none".into())]) {
        let tree = workspace::cargo()
            .args([
                "tree",
                "--locked",
                "--edges=normal,no-proc-macro",
                "--prefix=none",
                "--no-dedupe",
            ])
            .args([
                "--format={p}|{l}",
                "--package",
                package,
                "--target",
                &target,
            ])
            .text()?;
        lines.extend(tree.lines().map(str::to_owned));
    }
    let components = lines
        .iter()
        .map(|line| component(line).with_context(|| format!("cargo printed `{line}`")));
    Ok(json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": { "component": { "type": "application", "name": "readguard", "version": VERSION } },
        "components": components.collect::<Result<Vec<_>>>()?,
    }))
}

/// Parses `NAME vVERSION|LICENCE`. A crate of the workspace has its path after the version.
fn component(line: &str) -> Option<Value> {
    let (package, licence) = line.rsplit_once('|')?;
    let mut words = package.split(' ');
    let (name, version) = (words.next()?, words.next()?.strip_prefix('v')?);
    let mut component = json!({
        "type": "library",
        "name": name,
        "version": version,
        // Older crates write a slash for OR.
        "licenses": [{ "expression": licence.split('/').map(str::trim).collect::<Vec<_>>().join(" OR ") }],
    });
    if words.next().is_none() {
        component["purl"] = format!("pkg:cargo/{name}@{}", version.replace('+', "%2B")).into();
    }
    Some(component)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_published_crate_has_a_purl() {
        let published = component("toml v0.9.1+spec|MIT/Apache-2.0").unwrap();
        assert_eq!(published["purl"], "pkg:cargo/toml@0.9.1%2Bspec");
        assert_eq!(published["licenses"][0]["expression"], "MIT OR Apache-2.0");
        let own = component("guard-common v0.1.0 (/src/guard-common)|MIT").unwrap();
        assert!(own["purl"].is_null() && own["version"] == "0.1.0");
    }
}
