//! Temporary directories and unique names.

use std::{
    env,
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{
        LazyLock, OnceLock,
        atomic::{AtomicU32, Ordering},
    },
};

static ROOT: OnceLock<PathBuf> = OnceLock::new();

/// A name that nothing else on this machine has, and that fits in a `comm`.
pub fn unique() -> String {
    static RUN: LazyLock<u32> = LazyLock::new(|| fastrand::u32(..1 << 24));
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!(
        "rgt{:06x}-{:04}",
        *RUN,
        NEXT.fetch_add(1, Ordering::Relaxed)
    )
}

pub fn root() -> &'static Path {
    ROOT.get_or_init(|| make_unique_dir(&env::temp_dir()))
}

pub fn remove_all() {
    if let Some(root) = ROOT.get() {
        fs::remove_dir_all(root).unwrap();
    }
}

fn make_unique_dir(parent: &Path) -> PathBuf {
    let dir = parent.join(unique());
    DirBuilder::new().mode(0o755).create(&dir).unwrap();
    dir
}

/// A directory that every user can read.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new() -> Self {
        Self(make_unique_dir(root()))
    }

    pub fn dir(&self) -> &Path {
        &self.0
    }

    pub fn path(&self, name: &str) -> String {
        self.0.join(name).into_os_string().into_string().unwrap()
    }

    pub fn open_to_all(&self) {
        fs::set_permissions(
            self.dir(),
            std::os::unix::fs::PermissionsExt::from_mode(0o777),
        )
        .unwrap();
    }

    pub fn make_dir(&self, name: &str) -> String {
        let path = self.path(name);
        fs::create_dir_all(&path).unwrap();
        path
    }

    /// Replaces the file in one step, as editors do.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let (draft, path) = (self.path(".draft"), self.path(name));
        fs::write(&draft, contents).unwrap();
        fs::rename(draft, &path).unwrap();
        path
    }

    pub fn link(&self, name: &str, target: impl AsRef<Path>) -> String {
        let path = self.path(name);
        std::os::unix::fs::symlink(target, &path).unwrap();
        path
    }

    /// The file's text; empty if there is no such file yet.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What cannot go now goes with the root.
        fs::remove_dir_all(&self.0).ok();
    }
}
