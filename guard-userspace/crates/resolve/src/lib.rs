//! Which file is this, for that reader?

pub mod devices;
mod handle;
mod load;
mod locate;
mod pids;
pub mod policy_files;
pub mod selectors;
mod target;
mod walk;

pub use self::{
    handle::{device, may_be_pseudo_file, real_path},
    load::{check, load, load_at_start},
    locate::{Located, locate, locate_for},
    target::Target,
    walk::{Lookup, Route, Step},
};

/// As many symlinks as the kernel follows in one path.
const MAX_LINKS: usize = 40;
