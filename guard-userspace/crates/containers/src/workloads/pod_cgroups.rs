//! Watches with inotify for new pods' cgroups, which the kubelet makes well before their first
//! processes. A cgroup of an unknown pod shows that the watch on the API server is lagging.

use std::{
    collections::HashSet,
    fs,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use guard_linux::wait;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::unix::AsyncFd;

use super::cgroups::key_of;

/// A kubelet's `--cgroup-root` may put `kubepods` a few levels down, as in kind.
const DEPTH: usize = 3;

#[derive(Default)]
pub struct PodCgroupNotifier {
    inotify_fd: Option<AsyncFd<OwnedFd>>,
    /// The directories that hold pods' cgroups.
    dirs: Vec<PathBuf>,
    present: HashSet<u64>,
}

impl PodCgroupNotifier {
    pub fn under(root: &Path) -> Self {
        let fd = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        let fd = (fd.map_err(Into::into).and_then(wait::register)).inspect_err(|error| {
            tracing::warn!(
                "a pod that starts as the API server returns may be guarded late: {error}"
            )
        });
        let mut notifier = Self {
            inotify_fd: fd.ok(),
            dirs: pod_parents(root, DEPTH),
            present: HashSet::new(),
        };
        if let Some(fd) = &notifier.inotify_fd {
            for dir in &notifier.dirs {
                let _ = inotify::add_watch(fd, dir, WatchFlags::CREATE);
            }
        }
        notifier.present = notifier.list();
        notifier
    }

    /// The keys of the pods that have appeared. Safe to cancel.
    pub async fn next(&mut self) -> Vec<u64> {
        wait::drain(&self.inotify_fd).await;
        let now = self.list();
        let new = now.difference(&self.present).copied().collect();
        self.present = now;
        new
    }

    fn list(&self) -> HashSet<u64> {
        let cgroups = self.dirs.iter().flat_map(|dir| subdirs(dir));
        cgroups.filter_map(|it| key_of(&it)).collect()
    }
}

fn non_workload_subdirs(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    subdirs(dir).filter(|it| key_of(it).is_none())
}

fn subdirs(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    (entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()))).map(|it| it.path())
}

/// Each `kubepods`, and its directories for the QoS classes.
fn pod_parents(dir: &Path, depth: usize) -> Vec<PathBuf> {
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    if name.trim_end_matches(".slice").ends_with("kubepods") {
        return non_workload_subdirs(dir).chain([dir.to_owned()]).collect();
    }
    let deeper = non_workload_subdirs(dir).filter(|_| depth != 0);
    deeper.flat_map(|it| pod_parents(&it, depth - 1)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workloads::fixtures::pod;

    #[tokio::test]
    async fn a_new_pod_is_noticed_under_either_driver() {
        let root = tempfile::tempdir().unwrap();
        let dirs = [
            "kubepods",
            "kubepods/besteffort",
            "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice",
        ];
        let create = |dir: &str| fs::create_dir_all(root.path().join(dir)).unwrap();
        dirs.into_iter().for_each(create);
        create(&format!("kubepods/pod{}", pod(9, "a", &[]).id));
        let mut notifier = PodCgroupNotifier::under(root.path());
        for (dir, number) in dirs.into_iter().zip(1..) {
            let pod = pod(number, "a", &[]);
            create(&format!("{dir}/pod{}", pod.id));
            assert_eq!(notifier.next().await, [pod.key().unwrap()]);
        }
    }
}
