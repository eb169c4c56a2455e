//! Notices when a policy file changes or a device appears, without polling.

use std::{
    fs, io,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use guard_linux::wait;
use guard_resolve::policy_files::is_policy_name;
use rustix::{
    fs::inotify::{self, CreateFlags, WatchFlags},
    net::{self, AddressFamily, SocketFlags, SocketType, netlink},
};
use tokio::io::unix::AsyncFd;

/// Lets an editor, or a copy of several files, finish.
const DEBOUNCE: Duration = Duration::from_millis(50);
const KERNEL_UEVENTS: u32 = 1;

pub enum HostChange {
    Policies,
    Devices,
}

pub struct ChangeMonitor {
    paths: Vec<PathBuf>,
    files: Option<AsyncFd<OwnedFd>>,
    devices: Option<AsyncFd<OwnedFd>>,
    seen: Vec<FileStamp>,
    /// When to check the files, after inotify has reported a change.
    check_files_at: Option<Instant>,
    /// When to check the devices, after a uevent. Those come in bursts.
    check_devices_at: Option<Instant>,
}

/// A file's path, inode, size and time of change.
type FileStamp = (PathBuf, u64, u64, i64, i64);

impl ChangeMonitor {
    pub fn new(paths: &[PathBuf]) -> Self {
        let files = (!paths.is_empty())
            .then(open_inotify)
            .transpose()
            .inspect_err(|error| {
                tracing::warn!("policies reload only on SIGHUP: cannot watch files: {error}")
            });
        let devices = open_uevents().inspect_err(|error| {
            tracing::warn!("rules take in a device that appears later only after a SIGHUP: {error}")
        });
        let absolute = |path| std::path::absolute(path).unwrap_or_default();
        let mut monitor = Self {
            paths: paths.iter().map(absolute).collect(),
            files: files.unwrap_or_default(),
            devices: devices.ok(),
            seen: Vec::new(),
            check_files_at: None,
            check_devices_at: None,
        };
        monitor.refresh();
        monitor
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> HostChange {
        loop {
            tokio::select! {
                () = wait::drain(&self.files) => drop(self.check_files_at.get_or_insert(Instant::now() + DEBOUNCE)),
                () = wait::drain(&self.devices) => drop(self.check_devices_at.get_or_insert(Instant::now() + DEBOUNCE)),
                () = wait::until(self.check_devices_at) => {
                    self.check_devices_at = None;
                    return HostChange::Devices;
                }
                () = wait::until(self.check_files_at) => {
                    self.check_files_at = None;
                    if self.refresh() {
                        return HostChange::Policies;
                    }
                }
            }
        }
    }

    /// Renews the inotify watches, and returns whether the files differ from those at the last
    /// call.
    ///
    /// Directories are watched as well as files. Editors and Kubernetes replace a file, or a
    /// symlink on the way to it, rather than write to it.
    pub fn refresh(&mut self) -> bool {
        let mut stamps = Vec::new();
        for path in &self.paths {
            self.watch(path.ancestors().skip(1).find(|dir| dir.exists()));
            self.watch(Some(path));
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            let files = entries.map(|it| it.path()).filter(|it| is_policy_name(it));
            for file in files.chain([path.clone()]) {
                if let Some(it) = fs::metadata(&file).ok().filter(fs::Metadata::is_file) {
                    let target = fs::canonicalize(&file).ok();
                    self.watch(target.as_deref().and_then(Path::parent));
                    // A change to a bind-mounted file raises no event on its directory.
                    self.watch(Some(&file));
                    stamps.push((file, it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
                }
            }
        }
        stamps.sort();
        std::mem::replace(&mut self.seen, stamps) != self.seen
    }

    fn watch(&self, path: Option<&Path>) {
        let changes =
            WatchFlags::CLOSE_WRITE | WatchFlags::MOVE | WatchFlags::CREATE | WatchFlags::DELETE;
        if let (Some(files), Some(path)) = (&self.files, path) {
            let _ = inotify::add_watch(files, path, changes);
        }
    }
}

pub fn open_inotify() -> io::Result<AsyncFd<OwnedFd>> {
    wait::register(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?)
}

fn open_uevents() -> io::Result<AsyncFd<OwnedFd>> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::KOBJECT_UEVENT));
    let socket = net::socket_with(family, SocketType::DGRAM, flags, protocol)?;
    net::bind(&socket, &netlink::SocketAddrNetlink::new(0, KERNEL_UEVENTS))?;
    wait::register(socket)
}
