//! Finds the answer to a call that the filter has stopped.

use std::{io, sync::Arc};

use guard_events::model::Gap;

use super::{
    debugging, executing,
    listener::{Answer, Trap},
    nesting, opening, reading, request,
    supervisor::{Supervisor, Unseen},
};
use crate::common::Call;

pub fn answer(supervisor: &Arc<Supervisor>, trap: &Trap) -> Answer {
    // A program opens its libraries first, and must not get on to a `fork` before it is shielded.
    if trap.call == Call::OpenAt {
        supervisor.await_start(trap.thread);
    }
    judge(supervisor, trap).unwrap_or_else(|Unseen { gap, path }| {
        let lineage = supervisor.lineages.of(trap.thread);
        // A caller that has been killed makes no call, and explains most errors.
        if trap.is_waiting() && !lineage.is_probe {
            for run in &lineage.runs {
                run.journal.record_gap(gap, trap.thread, path.as_deref());
            }
        }
        Answer::Proceed
    })
}

fn judge(supervisor: &Arc<Supervisor>, trap: &Trap) -> Result<Answer, Unseen> {
    let (lineages, [_, second, third, fourth, ..]) = (&supervisor.lineages, trap.arguments);
    if let Some(number) = trap.descriptor() {
        return reading::read(supervisor, trap, number);
    }
    Ok(match trap.call {
        Call::Open | Call::OpenAt | Call::OpenAt2 => opening::open(supervisor, trap)?,
        Call::Dup | Call::DupTo | Call::Fcntl => reading::duplicate(supervisor, trap)?,
        Call::Exec | Call::ExecAt => {
            executing::mark_if_selected(supervisor, trap);
            Answer::Proceed
        }
        Call::Landlock => {
            lineages.note_landlock(trap);
            Answer::Proceed
        }
        Call::Prlimit if third == 0 => Answer::Proceed,
        Call::Prlimit => lineages.keep_mark(trap, fourth != 0),
        Call::SetLimit => lineages.keep_mark(trap, false),
        Call::AioSetup => return Err(Gap::Aio.into()),
        // Its reads would pass no filter. Runtimes fall back, as they do under Docker.
        Call::UringSetup => withhold(supervisor, trap, Gap::IoUring, Answer::Fail(libc::ENOSYS)),
        // The kernel refuses a second listener. One that only asks whether it knows the flag gives no program.
        Call::Seccomp if third != 0 => withhold(supervisor, trap, Gap::Listener, Answer::Proceed),
        Call::Ptrace => debugging::give_way(supervisor, trap),
        Call::Prctl => match second {
            request::CONNECT => nesting::accept(supervisor, trap),
            request::ENTER => granted(nesting::enter(supervisor, trap, third)),
            request::PROBE => granted(lineages.amend(trap, |lineage| lineage.is_probe = true)),
            _ => Answer::Proceed,
        },
        _ => Answer::Proceed,
    })
}

fn withhold(supervisor: &Supervisor, trap: &Trap, what: Gap, answer: Answer) -> Answer {
    let runs = &supervisor.lineages.of(trap.thread).runs;
    if let Some(innermost) = runs.last() {
        let event = innermost.describe_withheld(what, trap.thread);
        runs.iter()
            .for_each(|run| run.journal.record_once(event.clone()));
    }
    answer
}

fn granted(outcome: io::Result<()>) -> Answer {
    outcome.map_or(Answer::Fail(libc::EPERM), |()| Answer::Succeed)
}
