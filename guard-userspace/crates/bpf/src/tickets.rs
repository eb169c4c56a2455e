//! Grants marks. The guard issues a ticket, and the kernel marks the thread that presents it. So no
//! pid has to be trusted, and none can be mistaken after reuse.

use std::collections::BTreeMap;

use anyhow::Result;
use guard_common::{
    abi::control::{BEARER, Ticket, outcome},
    matcher::marks::{MAX_MARKS, Marks},
};
use guard_control::ticket::TicketNumber;
use guard_error::Failure;
use guard_linux::process;

use crate::{
    hooks::TaskIterator,
    maps,
    maps::{Hash, MapSet, Plain},
};

/// Processes adopted at a time: a quarter of the map, which leaves room for other tickets.
const BATCH: usize = 1024;

pub struct Tickets(Hash<u64, Ticket>);

impl Tickets {
    pub fn open(maps: &MapSet) -> Result<Self> {
        Ok(Self(maps.view("TICKETS")?))
    }

    /// Withdraws whatever an earlier guard left.
    pub fn withdraw_all(&mut self) {
        for number in maps::keys(&self.0) {
            self.take(number);
        }
    }

    pub fn issue(&mut self, marks: Marks, needs_no_new_privs: bool) -> Result<TicketNumber> {
        let number = process::random()? | BEARER;
        self.put(number, marks, needs_no_new_privs)?;
        Ok(TicketNumber(number))
    }

    /// Withdraws a ticket, and fails unless it was redeemed. For one with no marks, returns the
    /// bearer's run.
    pub fn collect(&mut self, number: TicketNumber) -> Result<u64, Failure> {
        let ticket = self.take(number.0);
        match ticket.outcome {
            outcome::MARKED => Ok(ticket.bearer_run),
            outcome => Err(refusal(outcome)),
        }
    }

    /// Marks every thread of these processes. Returns whether any lacked its marks, and adds those
    /// that could not be marked to `failed`.
    pub fn adopt(
        &mut self,
        iterator: &TaskIterator,
        processes: &[(u32, Marks)],
        failed: &mut BTreeMap<u32, String>,
    ) -> Result<bool> {
        let mut changed = false;
        for batch in processes.chunks(BATCH) {
            let ran = batch
                .iter()
                .try_for_each(|&(pid, marks)| self.put(pid.into(), marks, false))
                .and_then(|()| Ok(iterator.run()?));
            for &(pid, _) in batch {
                match self.take(pid.into()).outcome {
                    outcome::UNUSED => {}
                    outcome::MARKED => changed = true,
                    outcome => _ = failed.insert(pid, refusal(outcome).cause),
                }
            }
            ran?;
        }
        Ok(changed)
    }

    fn put(&mut self, number: u64, marks: Marks, needs_no_new_privs: bool) -> Result<()> {
        let ticket = Ticket {
            marks,
            needs_no_new_privs: needs_no_new_privs.into(),
            ..Ticket::default()
        };
        Ok(self.0.insert(Plain(number), Plain(ticket), 0)?)
    }

    fn take(&mut self, number: u64) -> Ticket {
        let ticket = self.0.get(&Plain(number), 0);
        let _ = self.0.remove(&Plain(number));
        ticket.map(|ticket| ticket.0).unwrap_or_default()
    }
}

fn refusal(outcome: u32) -> Failure {
    match outcome {
        outcome::TOO_MANY_MARKS => Failure::new(
            "exec.too-many-tags",
            format_args!(
                "a process can carry at most {MAX_MARKS} `tag`, `executable` and `env` selectors"
            ),
            "nest fewer `readguard exec` calls with different tags",
        ),
        outcome::TABLE_FULL => Failure::new(
            "guard.table-full",
            "the table of tagged threads has no room for it",
            "end some tagged processes, or start the guard with a larger `--max-threads`",
        ),
        outcome::MAY_GAIN_PRIVILEGE => Failure::new(
            "exec.not-tagged",
            "only root may tag a process that can still gain privileges",
            "set no_new_privs first, as `readguard exec` does",
        ),
        _ => Failure::new(
            "exec.not-tagged",
            "the kernel never saw this process ask for its tag",
            "allow prctl(2) in its seccomp profile, and run it on the guard's own kernel, not under gVisor or in a VM",
        ),
    }
}
