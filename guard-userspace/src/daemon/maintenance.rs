//! Checks what enforcement depends on: the pins, the state directory and the LSM hooks.
//!
//! Deleted files are put back. What cannot be repaired is reported as a problem.

use std::{
    os::fd::OwnedFd,
    time::{Duration, Instant},
};

use anyhow::Result;
use guard_bpf::BpfGuard;
use guard_control::state_dir::StateDir;
use guard_error::{Failure, OngoingFailure};
use guard_linux::wait;
use rustix::fs::inotify::{self, WatchFlags};
use tokio::io::unix::AsyncFd;
use tracing::warn;

use super::{changes::open_inotify, socket::ControlSocket};

/// Lets an `rm -r` finish.
const DEBOUNCE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);
/// How long the result of a self-test is reused, so that a flood of queries cannot keep the event
/// loop busy with them.
const SELF_TEST_LIFETIME: Duration = Duration::from_secs(1);

pub struct Maintenance {
    state_dir: StateDir,
    inotify: Option<AsyncFd<OwnedFd>>,
    due: Option<Instant>,
    tested_at: Instant,
    pins: OngoingFailure,
    state_files: OngoingFailure,
    permissions: OngoingFailure,
    self_test: OngoingFailure,
}

impl Maintenance {
    pub fn new(state_dir: StateDir) -> Self {
        let inotify = open_inotify()
            .inspect_err(|error| warn!("the pins and the state directory will be polled, as they cannot be watched: {error}"));
        Self {
            state_dir,
            inotify: inotify.ok(),
            due: Some(Instant::now()),
            tested_at: Instant::now(),
            pins: OngoingFailure::default(),
            state_files: OngoingFailure::default(),
            permissions: OngoingFailure::default(),
            self_test: OngoingFailure::default(),
        }
    }

    /// Returns when something may need repair. Safe to cancel.
    pub async fn due(&mut self) {
        loop {
            tokio::select! {
                () = wait::drain(&self.inotify) => drop(self.due.get_or_insert(Instant::now() + DEBOUNCE)),
                () = wait::until(self.due) => return,
            }
        }
    }

    pub fn repair(
        &mut self,
        guard: &mut BpfGuard,
        socket: &ControlSocket,
        paused_by_cluster: bool,
    ) {
        // The watches are added before the check, so that no deletion is missed.
        let is_watched = self.watch(guard);
        let pins = guard.pin().inspect(|&has_repaired| {
            if has_repaired {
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
        let state_files = self.repair_state_dir(guard, socket, paused_by_cluster);
        self.state_files.set(state_files.as_ref().err().map(|error| {
            Failure::new(
                "guard.unreachable",
                format_args!("the control socket is gone and cannot be put back, so `exec` and `status` find no guard: {}", Failure::from_error(error).cause),
                "fix that, and the guard will put it back",
            )
        }));
        let error = self.state_dir.check_private().err();
        (self.permissions).set(error.as_ref().map(Failure::from_error));
        self.due = match (pins, state_files) {
            (Ok(false), Ok(false)) if is_watched => None,
            // What has just been put back is not watched yet.
            (Ok(true), _) | (_, Ok(true)) => Some(Instant::now() + DEBOUNCE),
            _ => Some(Instant::now() + RETRY),
        };
    }

    /// Repeats the self-test unless its result is still fresh, and returns whether it passed.
    pub fn verify(&mut self, guard: &mut BpfGuard) -> bool {
        if self.tested_at.elapsed() >= SELF_TEST_LIFETIME {
            let error = guard.verify().err();
            (self.self_test).set(error.as_ref().map(Failure::from_error));
            self.tested_at = Instant::now();
        }
        self.self_test.get().is_none()
    }

    pub fn is_pinned(&self) -> bool {
        self.pins.get().is_none()
    }

    pub fn problems(&self) -> impl Iterator<Item = &Failure> {
        [
            &self.self_test,
            &self.pins,
            &self.state_files,
            &self.permissions,
        ]
        .into_iter()
        .filter_map(OngoingFailure::get)
    }

    fn repair_state_dir(
        &mut self,
        guard: &mut BpfGuard,
        socket: &ControlSocket,
        paused_by_cluster: bool,
    ) -> Result<bool> {
        let listener = self.state_dir.repair()?;
        let has_moved = listener.map(|it| socket.move_to(it)).is_some();
        let path = self.state_dir.path();
        let has_repaired = guard.republish(path, paused_by_cluster)? || has_moved;
        if has_repaired {
            let path = path.display();
            warn!("files in {path} had been deleted, and have been put back");
        }
        Ok(has_repaired)
    }

    /// Returns whether every directory is now watched.
    fn watch(&self, guard: &BpfGuard) -> bool {
        let changes = WatchFlags::ATTRIB
            | WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVED_FROM
            | WatchFlags::MOVE_SELF;
        self.inotify.as_ref().is_some_and(|inotify| {
            (guard.pin_dirs().iter().map(AsRef::as_ref))
                .chain([self.state_dir.path()])
                .all(|dir| inotify::add_watch(inotify, dir, changes).is_ok())
        })
    }
}
