//! Which file is this, for that reader?

mod file;
mod handle;
mod locate;
mod mounts;
mod pids;
mod target;
mod walk;

pub use self::{
    file::File,
    handle::{device, may_be_pseudo_file, real_path},
    locate::{Located, locate, locate_for},
    mounts::Mount,
    target::Target,
    walk::{Lookup, Route, Step},
};

/// As many symlinks as the kernel follows in one path.
const MAX_LINKS: usize = 40;
