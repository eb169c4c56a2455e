//! Finds the agent that has started this hook: the ancestor that is waiting for its answer.
//!
//! Names and arguments would not do. Shells and wrappers stand in between, a prompt can hold any
//! text, and an orphaned hook is adopted by a bystander such as systemd.

use std::{io, process};

use guard_linux::{thread::Thread, tree};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use rustix::fs::{self, FileType, Mode};

pub fn pid() -> Option<i32> {
    let stdout = fs::fstat(io::stdout()).ok()?;
    let mut ancestors = tree::ancestors(process::id().cast_signed()).map(|it| it.pid);
    if FileType::from_raw_mode(stdout.st_mode).is_socket() {
        // The peer of a socket pair is the process that made it.
        let maker = getsockopt(&io::stdout(), PeerCredentials).ok()?.pid();
        return ancestors.find(|&pid| pid == maker);
    }
    let reads_stdout = |pid: &i32| {
        let process = Thread(pid.cast_unsigned());
        process.descriptors().into_iter().flatten().any(|fd| {
            (process.fd_stat(fd))
                .is_ok_and(|it| (it.device, it.inode) == (stdout.st_dev, stdout.st_ino))
                && process.fd_mode(fd) & Mode::RUSR.union(Mode::WUSR) == Mode::RUSR
        })
    };
    ancestors.find(reads_stdout)
}
