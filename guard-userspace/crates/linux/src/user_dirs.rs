//! Where a user's own files are, by the XDG Base Directory Specification.

use std::{env, path::PathBuf};

use crate::user::SudoUser;

/// `$XDG_CONFIG_HOME/readguard`, for the `user` behind sudo or else for the caller.
pub fn config(user: Option<&SudoUser>) -> Option<PathBuf> {
    Some(base("XDG_CONFIG_HOME", ".config", user)?.join("readguard"))
}

/// `$XDG_STATE_HOME/readguard`, likewise.
pub fn state(user: Option<&SudoUser>) -> Option<PathBuf> {
    Some(base("XDG_STATE_HOME", ".local/state", user)?.join("readguard"))
}

/// `None` for an account with no home that it can enter, such as a service's.
fn base(variable: &str, under_home: &str, user: Option<&SudoUser>) -> Option<PathBuf> {
    let absolute = |name| {
        env::var_os(name)
            .map(PathBuf::from)
            .filter(|it| it.is_absolute())
    };
    absolute(variable).or_else(|| {
        let home = match user {
            Some(user) => user.home()?.to_owned(),
            None => absolute("HOME")?,
        };
        home.join(".").is_dir().then(|| home.join(under_home))
    })
}
