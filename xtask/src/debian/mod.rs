//! Debian's packages, without installing them.

mod archive;
mod bundle;

pub use archive::{DebianArchive, mirror};
pub use bundle::PackageBundle;
