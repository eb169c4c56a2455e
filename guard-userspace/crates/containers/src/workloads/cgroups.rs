//! Finds the cgroups of pods and containers. Enforcement never waits for this: it only shows
//! which workloads have ended, and which the LSM hooks cannot see.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use guard_common::matcher::keys::container_key;

/// A workload can nest cgroups of its own without end. No runtime nests nearly this deep.
const DEPTH: usize = 16;

/// The outermost cgroup named after each id, by the id's key.
pub fn scan() -> io::Result<HashMap<u64, PathBuf>> {
    scan_under(&root()?)
}

pub fn root() -> io::Result<PathBuf> {
    let mounts = procfs::mounts().map_err(io::Error::other)?;
    let root = (mounts.iter().filter(|mount| mount.fs_vfstype == "cgroup2"))
        .min_by_key(|mount| !mount.fs_file.starts_with("/sys/fs/cgroup"))
        .ok_or_else(|| io::Error::other("cgroup v2 is not mounted"))?;
    Ok(root.fs_file.clone().into())
}

/// The processes in a cgroup and below it. One in another pid namespace shows as 0.
pub fn processes(cgroup: &Path) -> io::Result<HashSet<u32>> {
    members(cgroup, "cgroup.procs")
}

/// The same for threads, whose processes may be elsewhere.
pub(super) fn threads(cgroup: &Path) -> io::Result<HashSet<u32>> {
    members(cgroup, "cgroup.threads")
}

fn members(cgroup: &Path, list: &str) -> io::Result<HashSet<u32>> {
    let mut cgroups = vec![cgroup.to_owned()];
    unless_gone(visit(cgroup, DEPTH, &mut |below| {
        cgroups.push(below.to_owned())
    }))?;
    let mut pids = HashSet::new();
    for cgroup in cgroups {
        let listed = match fs::read_to_string(cgroup.join(list)) {
            // A threaded cgroup's processes are listed further up.
            Err(error) if error.kind() == io::ErrorKind::Unsupported => continue,
            listed => unless_gone(listed)?,
        };
        pids.extend(listed.lines().filter_map(|pid| pid.parse::<u32>().ok()));
    }
    Ok(pids)
}

/// A cgroup can vanish at any moment. Any other error must not be mistaken for that.
fn unless_gone<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    match outcome {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENODEV)) => {
            Ok(T::default())
        }
        outcome => outcome,
    }
}

fn scan_under(root: &Path) -> io::Result<HashMap<u64, PathBuf>> {
    let mut found = HashMap::new();
    visit(root, DEPTH, &mut |cgroup| {
        if let Some(key) = key_of(cgroup) {
            found.entry(key).or_insert_with(|| cgroup.to_owned());
        }
    })?;
    Ok(found)
}

/// The key of the pod or container that a cgroup is named after.
pub(super) fn key_of(cgroup: &Path) -> Option<u64> {
    container_key(cgroup.file_name()?.as_bytes())
}

fn visit(dir: &Path, depth: usize, each: &mut impl FnMut(&Path)) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if !unless_gone(entry.file_type().map(|kind| kind.is_dir()))? {
            continue;
        }
        let path = entry.path();
        each(&path);
        // A link count of 2 means no subdirectory, which saves listing most cgroups.
        if depth > 1 && unless_gone(entry.metadata().map(|dir| dir.nlink() != 2))? {
            unless_gone(visit(&path, depth - 1, each))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workloads::fixtures::*;

    #[test]
    fn ids_are_found_at_any_level_but_a_monitor_is_not_its_container() {
        let root = tempfile::tempdir().unwrap();
        let (pod, inner, stopped) = (pod(1, "a", &[]), container(2, &[]), container(3, &[]));
        let slice = root
            .path()
            .join(format!("kubepods/burstable/pod{}", pod.id));
        fs::create_dir_all(slice.join(&inner.id)).unwrap();
        fs::create_dir(slice.join(format!("crio-conmon-{}.scope", stopped.id))).unwrap();
        let expected = [
            (pod.key(), slice.clone()),
            (inner.key(), slice.join(&inner.id)),
        ];
        assert_eq!(
            scan_under(root.path()).unwrap(),
            expected.map(|(key, path)| (key.unwrap(), path)).into()
        );
        assert!(scan_under(&root.path().join("missing")).is_err());
    }
}
