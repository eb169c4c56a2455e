//! Gives way to `gdb`, `strace` and any other tracer in the run.

use guard_linux::{pid_namespace, ptrace, registers::RESTART_ALWAYS, thread::Thread};

use super::{
    listener::{Answer, Trap},
    shield::Release,
    supervisor::Supervisor,
};

/// The requests of ptrace(2) that make a tracer.
pub const REQUESTS: [i32; 3] = [
    libc::PTRACE_TRACEME as _,
    libc::PTRACE_ATTACH as _,
    libc::PTRACE_SEIZE as _,
];

pub fn give_way(supervisor: &Supervisor, trap: &Trap) -> Answer {
    let is_own = trap.arguments[0] == libc::PTRACE_TRACEME as u64;
    let wanted = match is_own {
        true => Some(trap.thread),
        false => pid_namespace::translate_thread(trap.arguments[1] as u32, trap.thread),
    };
    let Some(wanted) = wanted.filter(|&it: &Thread| ptrace::is_ours(it)) else {
        return Answer::Proceed;
    };
    Release::ask(&supervisor.shield, wanted, is_own);
    match is_own {
        // It can stop, and so be let go, only once it has left this call.
        true => Answer::Fail(-RESTART_ALWAYS as i32),
        false => Answer::Proceed,
    }
}
