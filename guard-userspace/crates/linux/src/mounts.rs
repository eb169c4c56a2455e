//! Parses `mountinfo`, to find a file's path inside its filesystem whatever mount led to it.
//!
//! `procfs` rejects mount points that are not UTF-8, and does not undo their octal escapes.

use std::{
    ffi::OsString,
    fs,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use rustix::fs::{major, minor};

use crate::file;

pub struct MountEntry {
    /// The part of the filesystem that is mounted: `/`, unless it is a bind mount.
    pub root: PathBuf,
    /// The mount point, as `readlink` shows it to this process.
    point: PathBuf,
    /// The mount point, by a path that works from any mount namespace.
    pub access_path: PathBuf,
}

impl MountEntry {
    /// The mount with this id, as seen by the process whose `/proc` directory is given.
    pub fn by_id(process: &Path, id: u64) -> Option<Self> {
        let start = format!("{id} ");
        Self::all(process, |line| line.starts_with(start.as_bytes())).pop()
    }

    /// The innermost mount of this device that has `file` beneath it.
    pub fn containing(process: &Path, device: u64, file: &Path) -> Option<Self> {
        let number = format!("{}:{}", major(device), minor(device));
        let has_device = |line: &[u8]| fields(line).nth(2) == Some(number.as_bytes());
        (Self::all(process, has_device).into_iter())
            .filter(|mount| file.starts_with(&mount.point))
            .max_by_key(|mount| mount.point.as_os_str().len())
    }

    /// The mounts of the cgroup v1 hierarchy with this controller, or of v2 if it is empty.
    pub fn of_cgroups(process: &Path, controller: &str) -> Vec<Self> {
        Self::all(process, |line| {
            let mut fields = fields(line).skip_while(|it| *it != b"-");
            match (fields.nth(1), fields.nth(1)) {
                (Some(b"cgroup2"), _) => controller.is_empty(),
                (Some(b"cgroup"), Some(options)) => {
                    (options.split(|&byte| byte == b',')).any(|it| it == controller.as_bytes())
                }
                _ => false,
            }
        })
    }

    fn all(process: &Path, is_wanted: impl Fn(&[u8]) -> bool) -> Vec<Self> {
        let table = file::read_proc(process.join("mountinfo")).unwrap_or_default();
        (table.split(|&byte| byte == b'\n'))
            .filter(|line| is_wanted(line))
            .filter_map(|line| Self::parse(process, line))
            .collect()
    }

    pub fn parse(process: &Path, line: &[u8]) -> Option<Self> {
        let mut fields = fields(line).skip(3);
        let (root, point) = (unescape(fields.next()?), unescape(fields.next()?));
        let (top, point) = (process.join("root"), point.strip_prefix("/").ok()?);
        Some(Self {
            root,
            // The table's paths start at the process's own root.
            point: fs::read_link(&top).unwrap_or("/".into()).join(point),
            access_path: top.join(point),
        })
    }

    /// The path from the filesystem's root of a file beneath the mount point.
    pub fn path_in_filesystem(&self, file: &Path) -> Option<PathBuf> {
        Some(self.root.join(file.strip_prefix(&self.point).ok()?))
    }
}

fn fields(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|&byte| byte == b' ')
}

/// Undoes octal escapes such as `\040`.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        let (byte, rest) = match field {
            [b'\\', a @ b'0'..=b'3', b, c, rest @ ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(bytes).into(),
        };
        bytes.push(byte);
        field = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bind_mount_leads_back_into_its_filesystem() {
        let process = tempfile::tempdir().unwrap();
        let table = b"41 1 0:5 / /\xff rw\n4 1 0:5 /7/task /a\\040b\\134 rw - proc proc rw\n";
        fs::write(process.path().join("mountinfo"), table).unwrap();
        let mount = MountEntry::by_id(process.path(), 4).unwrap();
        let inside = mount.path_in_filesystem(Path::new("/a b\\/8/mem")).unwrap();
        assert_eq!(inside, Path::new("/7/task/8/mem"));
        assert!(MountEntry::by_id(process.path(), 1).is_none());
    }
}
