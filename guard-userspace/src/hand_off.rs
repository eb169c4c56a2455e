//! Finds the unguarded server to which a guarded program may hand its work.

use std::path::Path;

use guard_agents::{HandOff, SettingsScope};
use guard_control::client::Client;
use guard_linux::{thread::Thread, tree::ProcessTree, user::SudoUser};
use procfs::process::Stat;
use rustix::process::getuid;

use crate::inspect;

pub enum Servers<'a> {
    None,
    AllGuarded,
    Unguarded(&'a Stat),
}

/// Only a server of the same user would take the work. One that is only audited is unguarded.
pub fn servers<'a>(
    hand_off: &HandOff,
    uid: u32,
    tree: &'a ProcessTree,
    mut guard: Option<&mut Client>,
) -> Servers<'a> {
    let mut servers = hand_off.servers(tree);
    servers.retain(|it| {
        Thread(it.pid.cast_unsigned())
            .real_uid()
            .is_ok_and(|its| its == uid)
    });
    let is_unguarded = |server: &&&Stat| {
        let workload = inspect::workload(server.pid.cast_unsigned(), guard.as_deref_mut());
        workload.is_ok_and(|it| it.enforced.is_empty())
    };
    match servers.iter().find(is_unguarded) {
        Some(server) => Servers::Unguarded(server),
        None if servers.is_empty() => Servers::None,
        None => Servers::AllGuarded,
    }
}

/// For `exec`, before it starts its command.
pub fn warn(command: &[String], has_own_flags: bool, state_dir: &Path) -> Option<()> {
    let hand_off = HandOff::of_command(command)?;
    // A start-up hook will guard the server, but not as any flags ask.
    if !has_own_flags && is_enabled(hand_off.program) {
        return None;
    }
    let uid = SudoUser::from_env()
        .ok()?
        .map_or(getuid().as_raw(), |it| it.id());
    let (tree, mut guard) = (
        ProcessTree::scan().ok()?,
        Client::try_connect(state_dir).ok()?,
    );
    if let Servers::Unguarded(Stat { pid, .. }) = servers(hand_off, uid, &tree, guard.as_mut()) {
        tracing::warn!(
            "{} may hand its work to a server that is running already and is NOT guarded; `readguard attach {pid}` guards that",
            hand_off.program
        );
    }
    Some(())
}

fn is_enabled(program: &str) -> bool {
    let agents = SettingsScope::enter(false, |it| Ok(it.hook_statuses())).unwrap_or_default();
    (agents.iter()).any(|it| it.enabled && it.agent.program() == program)
}
