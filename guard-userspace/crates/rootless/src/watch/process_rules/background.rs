//! Looks at a process's files on another thread, since their server may hang, and the watcher must not.

use std::{
    sync::{Arc, LazyLock, OnceLock},
    thread,
};

use guard_linux::{thread::Thread, user};

/// These threads count towards the run's own limit on processes.
const MAX_THREADS: usize = 4;

pub struct Background<T>(Arc<OnceLock<T>>);

impl<T: Send + Sync + 'static> Background<T> {
    /// `work` has the rights of `process`, so it finds no name that the process could not.
    /// `None` if there is no thread to spare now.
    pub fn start(process: Thread, work: impl FnOnce() -> T + Send + 'static) -> Option<Self> {
        static RUNNING: LazyLock<Arc<()>> = LazyLock::new(Arc::default);
        let ticket = (Arc::strong_count(&RUNNING) <= MAX_THREADS).then(|| Arc::clone(&RUNNING))?;
        let outcome = Arc::new(OnceLock::new());
        let shared = Arc::clone(&outcome);
        let run = move || {
            let _ticket = ticket;
            user::act_as_owner_of(process).map(|()| _ = shared.set(work()))
        };
        thread::Builder::new()
            .name("files".into())
            .spawn(run)
            .ok()?;
        Some(Self(outcome))
    }

    /// `None` until the work is done.
    pub fn get(&self) -> Option<&T> {
        self.0.get()
    }
}
