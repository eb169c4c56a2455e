//! Checks what the guard's claims rest on: its pins, its state folder and its hooks.
//! What has been deleted is put back, and what cannot be is a problem to report.

use std::{
    os::fd::OwnedFd,
    time::{Duration, Instant},
};

use anyhow::Result;
use guard_bpf::Guard;
use guard_control::state_dir::StateDir;
use guard_error::{Failure, Problem};
use guard_linux::wait;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::unix::AsyncFd;
use tracing::warn;

use super::socket::Socket;

/// Lets an `rm -r` finish.
const SETTLE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);
/// How long a proof stands, so that no number of questions keeps the loop proving.
const PROOF_LIFETIME: Duration = Duration::from_secs(1);

pub struct Upkeep {
    state_dir: StateDir,
    watcher: Option<AsyncFd<OwnedFd>>,
    due: Option<Instant>,
    proven_at: Instant,
    pins: Problem,
    folder: Problem,
    privacy: Problem,
    proof: Problem,
}

impl Upkeep {
    pub fn new(state_dir: StateDir) -> Self {
        let watcher = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .map_err(Into::into)
            .and_then(wait::readable)
            .inspect_err(|error| warn!("the pins and the state directory will be polled, as they cannot be watched: {error}"));
        Self {
            state_dir,
            watcher: watcher.ok(),
            due: Some(Instant::now()),
            proven_at: Instant::now(),
            pins: Problem::default(),
            folder: Problem::default(),
            privacy: Problem::default(),
            proof: Problem::default(),
        }
    }

    /// Returns when something may need mending. Safe to cancel.
    pub async fn due(&mut self) {
        loop {
            tokio::select! {
                () = wait::hint(&self.watcher) => drop(self.due.get_or_insert(Instant::now() + SETTLE)),
                () = wait::until(self.due) => return,
            }
        }
    }

    pub fn mend(&mut self, guard: &mut Guard, socket: &Socket, paused_by_cluster: bool) {
        // Watching comes first, so that no deletion falls between it and the look.
        let is_watched = self.watch(guard);
        let pins = guard.pin().inspect(|&has_mended| {
            if has_mended {
                warn!("pins had been deleted, and have been put back");
            }
        });
        self.pins.set(pins.as_ref().err().map(|error| {
            Failure::new(
                "persist.unpinned",
                format_args!("the pins are gone and cannot be put back, so enforcement would end with this guard: {}", Failure::from_error(error).cause),
                "mount the host's BPF filesystem at /sys/fs/bpf",
            )
        }));
        let folder = self.mend_folder(guard, socket, paused_by_cluster);
        self.folder.set(folder.as_ref().err().map(|error| {
            Failure::new(
                "guard.unreachable",
                format_args!("the control socket is gone and cannot be put back, so `exec` and `status` find no guard: {}", Failure::from_error(error).cause),
                "fix that, and the guard will put it back",
            )
        }));
        let exposure = self.state_dir.check_private().err();
        (self.privacy).set(exposure.map(|error| Failure::from_error(&error)));
        self.due = match (pins, folder) {
            (Ok(false), Ok(false)) if is_watched => None,
            // What has been made anew is not watched yet.
            (Ok(true), _) | (_, Ok(true)) => Some(Instant::now() + SETTLE),
            _ => Some(Instant::now() + RETRY),
        };
    }

    /// Has the probe denied and capped again, unless that was a moment ago.
    pub fn verify(&mut self, guard: &mut Guard) -> bool {
        if self.proven_at.elapsed() >= PROOF_LIFETIME {
            self.proof.set(
                guard
                    .verify()
                    .err()
                    .map(|error| Failure::from_error(&error)),
            );
            self.proven_at = Instant::now();
        }
        self.proof.get().is_none()
    }

    pub fn is_pinned(&self) -> bool {
        self.pins.get().is_none()
    }

    pub fn problems(&self) -> impl Iterator<Item = &Failure> {
        [&self.proof, &self.pins, &self.folder, &self.privacy]
            .into_iter()
            .filter_map(Problem::get)
    }

    fn mend_folder(
        &mut self,
        guard: &mut Guard,
        socket: &Socket,
        paused_by_cluster: bool,
    ) -> Result<bool> {
        let has_moved = self
            .state_dir
            .mend()?
            .map(|listener| socket.move_to(listener))
            .is_some();
        let has_mended = guard.republish(self.state_dir.path(), paused_by_cluster)? || has_moved;
        if has_mended {
            warn!(
                "files in {} had been deleted, and have been put back",
                self.state_dir.path().display()
            );
        }
        Ok(has_mended)
    }

    fn watch(&self, guard: &Guard) -> bool {
        let changes = WatchFlags::ATTRIB
            | WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVED_FROM
            | WatchFlags::MOVE_SELF;
        self.watcher.as_ref().is_some_and(|watcher| {
            (guard.pin_folders().iter().map(AsRef::as_ref))
                .chain([self.state_dir.path()])
                .all(|folder| inotify::add_watch(watcher, folder, changes).is_ok())
        })
    }
}
