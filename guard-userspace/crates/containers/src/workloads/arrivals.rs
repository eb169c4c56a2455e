//! Notices a pod's cgroup, which the kubelet makes well before the pod's first process.

use std::{
    collections::HashSet,
    fs,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use guard_common::matcher::names::container_key;
use guard_linux::wait;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::unix::AsyncFd;

/// A kubelet's `--cgroup-root` may put `kubepods` a few levels down, as in kind.
const DEPTH: usize = 3;

#[derive(Default)]
pub struct Arrivals {
    changes: Option<AsyncFd<OwnedFd>>,
    /// The folders that hold pods' cgroups.
    folders: Vec<PathBuf>,
    present: HashSet<u64>,
}

impl Arrivals {
    pub fn under(root: &Path) -> Self {
        let changes = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        let changes = (changes.map_err(Into::into).and_then(wait::readable)).inspect_err(|error| {
            tracing::warn!(
                "a pod that starts as the API server returns may be guarded late: {error}"
            )
        });
        let mut arrivals = Self {
            changes: changes.ok(),
            folders: holders_of_pods(root, DEPTH),
            present: HashSet::new(),
        };
        for (changes, folder) in
            (arrivals.folders.iter()).filter_map(|it| Some((arrivals.changes.as_ref()?, it)))
        {
            let _ = inotify::add_watch(changes, folder, WatchFlags::CREATE);
        }
        arrivals.present = arrivals.list();
        arrivals
    }

    /// The keys of the pods that have appeared. Safe to cancel.
    pub async fn next(&mut self) -> Vec<u64> {
        wait::hint(&self.changes).await;
        let now = self.list();
        let new = now.difference(&self.present).copied().collect();
        self.present = now;
        new
    }

    fn list(&self) -> HashSet<u64> {
        let cgroups = self.folders.iter().flat_map(|folder| subfolders(folder));
        cgroups.filter_map(|it| key_of(&it)).collect()
    }
}

fn key_of(cgroup: &Path) -> Option<u64> {
    container_key(cgroup.file_name()?.as_bytes())
}

/// Those that are no pod's or container's own.
fn inner_folders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    subfolders(folder).filter(|it| key_of(it).is_none())
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    (entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()))).map(|it| it.path())
}

/// Each `kubepods`, and its folders for the classes of service.
fn holders_of_pods(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    if name.trim_end_matches(".slice").ends_with("kubepods") {
        return inner_folders(folder).chain([folder.to_owned()]).collect();
    }
    let deeper = inner_folders(folder).filter(|_| depth != 0);
    deeper
        .flat_map(|it| holders_of_pods(&it, depth - 1))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workloads::fixtures::pod;

    #[tokio::test]
    async fn a_new_pod_is_noticed_under_either_driver() {
        let root = tempfile::tempdir().unwrap();
        let folders = [
            "kubepods",
            "kubepods/besteffort",
            "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice",
        ];
        let create = |folder: &str| fs::create_dir_all(root.path().join(folder)).unwrap();
        folders.into_iter().for_each(create);
        create(&format!("kubepods/pod{}", pod(9, "a", &[]).id));
        let mut arrivals = Arrivals::under(root.path());
        for (folder, number) in folders.into_iter().zip(1..) {
            let pod = pod(number, "a", &[]);
            create(&format!("{folder}/pod{}", pod.id));
            assert_eq!(arrivals.next().await, [pod.key().unwrap()]);
        }
    }
}
