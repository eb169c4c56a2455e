//! Looks up the host's users and groups.
//!
//! A static glibc crashes when it loads one of the host's NSS modules, such as `systemd` or `sss`.
//! So we restrict it to its built-in modules, and run the host's `getent` for the rest.

use std::{
    ffi::CString,
    path::PathBuf,
    process::{Command, Stdio},
};

use nix::unistd;

const IS_STATIC: bool = cfg!(target_feature = "crt-static");

#[derive(Clone, Debug, PartialEq)]
pub struct PasswdEntry {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
}

/// Call this before any lookup of a user, a group or a host, and before there are threads.
pub fn use_builtin_nss_modules() {
    #[cfg(all(target_feature = "crt-static", target_env = "gnu"))]
    for (database, modules) in [
        (c"passwd", c"files"),
        (c"group", c"files"),
        (c"initgroups", c"files"),
        (c"hosts", c"files dns"),
    ] {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                modules: *const libc::c_char,
            ) -> libc::c_int;
        }
        // SAFETY: it only reads the two strings, as <nss.h> declares.
        unsafe { __nss_configure_lookup(database.as_ptr(), modules.as_ptr()) };
    }
}

impl PasswdEntry {
    pub fn by_uid(uid: u32) -> Option<Self> {
        Self::or_getent(unistd::User::from_uid(uid.into()), &uid.to_string())
    }

    pub(crate) fn by_name(name: &str) -> Option<Self> {
        Self::or_getent(unistd::User::from_name(name), name)
    }

    fn or_getent(found: nix::Result<Option<unistd::User>>, key: &str) -> Option<Self> {
        let known = found.ok().flatten().map(|it| Self {
            name: it.name,
            uid: it.uid.as_raw(),
            gid: it.gid.as_raw(),
            home: it.dir,
        });
        known.or_else(|| Self::parse(&getent("passwd", key)?))
    }

    fn parse(line: &str) -> Option<Self> {
        let [name, _, uid, gid, _, home, _] = line.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            name: name.into(),
            uid: uid.parse().ok()?,
            gid: gid.parse().ok()?,
            home: home.into(),
        })
    }

    /// All of the user's groups, including the primary group `gid`.
    pub(crate) fn groups(&self, gid: u32) -> Vec<u32> {
        let name = CString::new(&*self.name).unwrap_or_default();
        let known = unistd::getgrouplist(&name, gid.into()).unwrap_or_default();
        let others = getent("initgroups", &self.name).unwrap_or_default();
        // The line starts with the user's name.
        let others = others
            .split_whitespace()
            .skip(1)
            .flat_map(str::parse::<u32>);
        let known = known.iter().map(|it| it.as_raw());
        let mut groups: Vec<_> = known.chain(others).chain([gid]).collect();
        groups.sort_unstable();
        groups.dedup();
        groups
    }
}

/// `None` in a dynamically linked build, whose libc has already asked the host's modules.
fn getent(database: &str, key: &str) -> Option<String> {
    let mut getent = IS_STATIC.then(|| Command::new("getent"))?;
    getent
        .env_clear()
        .env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin");
    let output = (getent.args(["--", database, key]).stderr(Stdio::null())).output();
    String::from_utf8(output.ok()?.stdout).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ldap_account_is_read_from_its_line() {
        let account =
            PasswdEntry::parse("ann@corp:*:1200034:513:Ann, Corp:/home/ann:/bin/sh\n").unwrap();
        assert_eq!((account.uid, account.gid), (1_200_034, 513));
        assert_eq!(account.home, PathBuf::from("/home/ann"));
        assert_eq!(PasswdEntry::parse(""), None);
    }
}
