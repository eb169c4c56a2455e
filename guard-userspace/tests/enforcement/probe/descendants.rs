//! Makes the probe continue in a new thread, process, session or namespace.

use std::{
    convert::Infallible,
    io,
    os::unix::process::CommandExt,
    process::{self, Command},
    thread,
};

use rustix::process::{Pid, WaitOptions, setsid, waitpid};

use super::{
    Descendant, FLAG,
    environment::{checked, unshare},
    serve,
};
use crate::support::{host, wait_until};

pub fn continue_in(how: Descendant) -> io::Result<Infallible> {
    let exec = || Command::new("/proc/self/exe").arg(FLAG).exec();
    match how {
        Descendant::Thread => thread::spawn(|| serve()).join().unwrap(),
        Descendant::LastThread => {
            let first = process::id();
            thread::spawn(move || {
                wait_until("the first thread to end", || !host::is_running(first));
                serve()
            });
            // SAFETY: ends only this thread, which holds no lock and lends nothing.
            unsafe { libc::syscall(libc::SYS_exit, 0) };
        }
        Descendant::Fork => continue_in_child()?,
        Descendant::Exec => return Err(exec()),
        Descendant::ExecFromThread => return Err(thread::spawn(exec).join().unwrap()),
        Descendant::Session => {
            continue_in_child()?;
            setsid()?;
        }
        Descendant::Daemon => {
            abandon_child()?;
            setsid()?;
            abandon_child()?;
        }
        Descendant::Namespaces => {
            unshare(libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWNET)?;
            unshare(libc::CLONE_NEWIPC | libc::CLONE_NEWUTS | libc::CLONE_NEWCGROUP)?;
            continue_in_child()?;
        }
        Descendant::UserNamespace => unshare(libc::CLONE_NEWUSER)?,
    }
    serve()
}

/// Returns in a child, while the parent waits and then exits as the child did.
fn continue_in_child() -> io::Result<()> {
    if let Some(child) = fork()? {
        let ended = waitpid(Some(child), WaitOptions::empty())?;
        process::exit(
            ended
                .and_then(|(_, status)| status.exit_status())
                .unwrap_or(1),
        );
    }
    Ok(())
}

fn abandon_child() -> io::Result<()> {
    if fork()?.is_some() {
        process::exit(0);
    }
    Ok(())
}

fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: any other thread of the probe is waiting for this one, and holds no lock.
    checked(unsafe { libc::fork() }).map(|pid| Pid::from_raw(pid as i32))
}
