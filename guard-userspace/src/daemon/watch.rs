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
const SETTLE: Duration = Duration::from_millis(50);
const KERNEL_UEVENTS: u32 = 1;

pub enum Change {
    Policies,
    Devices,
}

pub struct Watch {
    paths: Vec<PathBuf>,
    files: Option<AsyncFd<OwnedFd>>,
    devices: Option<AsyncFd<OwnedFd>>,
    seen: Vec<Stamp>,
    /// When to look at the files, after a hint that they changed.
    look_at: Option<Instant>,
    /// The same for the devices, whose hints come in bursts.
    rescan_at: Option<Instant>,
}

/// A file's path, inode, size and time of change.
type Stamp = (PathBuf, u64, u64, i64, i64);

impl Watch {
    pub fn new(paths: &[PathBuf]) -> Self {
        let files = (!paths.is_empty()).then(|| {
            readable(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)).inspect_err(
                |error| {
                    tracing::warn!("policies reload only on SIGHUP: cannot watch files: {error}")
                },
            )
        });
        let devices = readable(uevent_socket()).inspect_err(|error| {
            tracing::warn!("rules take in a device that appears later only after a SIGHUP: {error}")
        });
        let mut watch = Self {
            paths: paths
                .iter()
                .map(|path| std::path::absolute(path).unwrap_or_default())
                .collect(),
            files: files.and_then(Result::ok),
            devices: devices.ok(),
            seen: Vec::new(),
            look_at: None,
            rescan_at: None,
        };
        watch.refresh();
        watch
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Change {
        loop {
            tokio::select! {
                () = wait::hint(&self.files) => drop(self.look_at.get_or_insert(Instant::now() + SETTLE)),
                () = wait::hint(&self.devices) => drop(self.rescan_at.get_or_insert(Instant::now() + SETTLE)),
                () = wait::until(self.rescan_at) => {
                    self.rescan_at = None;
                    return Change::Devices;
                }
                () = wait::until(self.look_at) => {
                    self.look_at = None;
                    if self.refresh() {
                        return Change::Policies;
                    }
                }
            }
        }
    }

    /// Takes the files as seen, and says whether they differ from the last look.
    ///
    /// Folders are watched, not files: editors and Kubernetes replace a file,
    /// or a symlink on the way to it, rather than write it.
    pub fn refresh(&mut self) -> bool {
        let mut stamps = Vec::new();
        for path in &self.paths {
            self.watch(path.ancestors().skip(1).find(|folder| folder.exists()));
            self.watch(Some(path));
            let entries = fs::read_dir(path)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path());

            for file in entries
                .filter(|file| is_policy_name(file))
                .chain([path.clone()])
            {
                if let Some(found) = fs::metadata(&file).ok().filter(fs::Metadata::is_file) {
                    self.watch(
                        fs::canonicalize(&file)
                            .ok()
                            .as_deref()
                            .and_then(Path::parent),
                    );
                    // A file that is mounted on its own changes without its folder hearing of it.
                    self.watch(Some(&file));
                    stamps.push((
                        file,
                        found.ino(),
                        found.len(),
                        found.ctime(),
                        found.ctime_nsec(),
                    ));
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

fn uevent_socket() -> rustix::io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        flags,
        Some(netlink::KOBJECT_UEVENT),
    )?;
    net::bind(&socket, &netlink::SocketAddrNetlink::new(0, KERNEL_UEVENTS))?;
    Ok(socket)
}

fn readable(source: rustix::io::Result<OwnedFd>) -> io::Result<AsyncFd<OwnedFd>> {
    wait::readable(source?)
}
