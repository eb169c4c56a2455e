//! Warns when the guard cannot see enough of a reader to enforce a limit.

use std::{io, sync::Once};

use guard_common::limits::stream::Harm;
use guard_linux::thread::Thread;
use guard_policy::caps;

/// Warns once for each harm, and not if `error` only means that the reader has just exited.
pub fn warn_if_hidden(harm: Harm, reader: Thread, error: &io::Error) {
    static WARNED: [Once; Harm::ALL.len()] = [const { Once::new() }; Harm::ALL.len()];
    let is_hidden = reader.0 == 0 || reader.read("comm").is_ok() && reader.read_link("exe").is_ok();
    if is_hidden
        || error.kind() == io::ErrorKind::PermissionDenied
            && reader.status().is_ok_and(|it| it.private_bytes() != 0)
    {
        WARNED[harm as usize].call_once(|| {
            tracing::warn!(
                "`{}` may never trip for some readers, as the guard cannot see enough of them: {error}; \
                 it needs their pid namespace, /sys/fs/cgroup and, for other users, CAP_SYS_PTRACE",
                caps::key(harm.kind()).unwrap_or_default()
            );
        });
    }
}
