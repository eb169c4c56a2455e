//! A mount that the whole guest sees, until it is dropped.

use std::ffi::CStr;

use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind, mount_remount, unmount};

pub struct Mount(String);

impl Mount {
    pub fn tmpfs(on: &str, options: &CStr) -> Self {
        mount("tmpfs", on, "tmpfs", MountFlags::empty(), options).unwrap();
        Self(on.to_owned())
    }

    pub fn bind(from: &str, on: &str) -> Self {
        mount_bind(from, on).unwrap();
        Self(on.to_owned())
    }

    pub fn make_read_only(&self) {
        mount_remount(&self.0, MountFlags::RDONLY, "").unwrap();
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        unmount(&self.0, UnmountFlags::DETACH).ok();
    }
}
