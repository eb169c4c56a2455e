//! Resolves user names, and acts as the user who ran `sudo`, who needs root only for the guard.

use std::{env, io, path::Path, process::Command, thread};

use anyhow::{Context, Result, anyhow};
use rustix::{
    process::{Gid, Uid, geteuid},
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};

use crate::{lookup::TimedLookup, passwd::PasswdEntry, thread::Thread};

#[derive(Clone)]
pub struct SudoUser {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
    account: Option<PasswdEntry>,
}

impl SudoUser {
    /// `None` unless this process is root, and another user started it with `sudo`.
    pub fn from_env() -> Result<Option<Self>> {
        let Some(uid) = id_in("SUDO_UID")?.filter(|&uid| uid != 0 && geteuid().is_root()) else {
            return Ok(None);
        };
        let account = PasswdEntry::by_uid(uid);
        let gid = id_in("SUDO_GID")?.or(account.as_ref().map(|account| account.gid));
        let gid = gid.context("SUDO_UID is set, but not SUDO_GID")?;
        let groups = account.as_ref().map_or(vec![gid], |it| it.groups(gid));
        Ok(Some(Self {
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(gid),
            groups: groups.into_iter().map(Gid::from_raw).collect(),
            account,
        }))
    }

    pub fn id(&self) -> u32 {
        self.uid.as_raw()
    }

    pub fn home(&self) -> Option<&Path> {
        Some(&self.account.as_ref()?.home)
    }

    /// Runs `work` with this user's effective ids. Threads that it starts inherit them.
    pub fn run_as<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        thread::scope(|scope| {
            let acting = thread::Builder::new().spawn_scoped(scope, || {
                // The real and saved ids stay root's, so the user cannot signal these threads.
                set_thread_groups(&self.groups)?;
                set_thread_res_gid(None, self.gid, None)?;
                set_thread_res_uid(None, self.uid, None)?;
                work()
            });
            acting?.join().map_err(|_| anyhow!("a thread crashed"))?
        })
    }

    /// Like [`run_as`](Self::run_as), but with no `user` it just runs `work`.
    pub fn run_as_or_self<T: Send>(
        user: Option<&Self>,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        match user {
            Some(user) => user.run_as(work),
            None => work(),
        }
    }

    /// Sets the real, effective and saved ids of the calling thread.
    pub(crate) fn switch_permanently(&self) -> io::Result<()> {
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(self.gid, self.gid, self.gid)?;
        Ok(set_thread_res_uid(self.uid, self.uid, self.uid)?)
    }

    /// Gives a command the variables that it would have had without `sudo`.
    pub fn undo_sudo(&self, command: &mut Command) {
        for name in [
            "SUDO_UID",
            "SUDO_GID",
            "SUDO_USER",
            "SUDO_HOME",
            "SUDO_COMMAND",
        ] {
            command.env_remove(name);
        }
        if let Some(account) = &self.account {
            command
                .env("HOME", &account.home)
                .env("USER", &account.name)
                .env("LOGNAME", &account.name);
        }
    }
}

/// As root, gives the calling thread the effective ids of another process, for good.
pub fn act_as_owner_of(process: Thread) -> io::Result<()> {
    let status = process.status()?;
    let effective = |name| {
        let ids = status.numbers::<u32>(name);
        ids.get(1).copied().ok_or(io::ErrorKind::InvalidData)
    };
    let uid = effective("Uid")?;
    if uid != 0 && geteuid().is_root() {
        let groups = status.numbers("Groups").into_iter().map(Gid::from_raw);
        set_thread_groups(&Vec::from_iter(groups))?;
        set_thread_res_gid(None, Gid::from_raw(effective("Gid")?), None)?;
        set_thread_res_uid(None, Uid::from_raw(uid), None)?;
    }
    Ok(())
}

fn id_in(variable: &str) -> Result<Option<u32>> {
    // To the kernel, the largest number means "leave the id as it is".
    let parse = |id: String| id.parse().ok().filter(|&id| id != u32::MAX);
    let id = env::var(variable).ok().map(parse);
    id.map(|id| id.with_context(|| format!("{variable} is not an id")))
        .transpose()
}

/// The id of a user who is given by name, or in digits.
pub fn id_of(user: &str) -> Option<u32> {
    static IDS: TimedLookup<u32> = TimedLookup::new(|name| Some(PasswdEntry::by_name(name)?.uid));
    user.parse().ok().or_else(|| IDS.get(user))
}

/// A user's name, or else their id.
pub fn name_of(uid: u32) -> String {
    PasswdEntry::by_uid(uid).map_or_else(|| uid.to_string(), |account| account.name)
}
