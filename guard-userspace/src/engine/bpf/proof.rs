//! Proves that the hooks refuse. LSM programs attach without complaint on a
//! kernel that will never run them, so attaching shows nothing.

use std::{io, thread};

use anyhow::{Result, anyhow};
use guard_common::{control::Control, names::PROBE_KEY, subject::Marks};

use super::{maps::Controls, tickets::Tickets};
use crate::{
    control::ticket::TicketNumber,
    engine::probe::{self, NOT_ENFORCED},
    error::Failure,
    policy::tables::probe::{CAPPED, DENIED},
};

/// Under `fmod_ret` the kernel may skip a call.
const ATTEMPTS: usize = 3;

pub struct Prover<'guard> {
    pub tickets: &'guard mut Tickets,
    pub controls: &'guard mut Controls,
    pub instance: u32,
}

impl Prover<'_> {
    pub fn denial(&mut self) -> Result<()> {
        self.provoke(
            &format!("open {DENIED}"),
            libc::EACCES,
            probe::open_denied_file,
        )
    }

    pub fn cap(&mut self) -> Result<()> {
        self.provoke(
            &format!("read {CAPPED} past its cap"),
            libc::EFBIG,
            probe::read_past_cap,
        )
    }

    /// Runs `probe` on a marked thread. The refusal must come from this
    /// instance's programs, not from an older guard's or another module.
    fn provoke(&mut self, what: &str, errno: i32, probe: fn() -> io::Result<()>) -> Result<()> {
        let mut marks = Marks {
            run: PROBE_KEY,
            ..Marks::default()
        };
        marks.facts[0] = PROBE_KEY;
        let mut seen = String::new();
        for _ in 0..ATTEMPTS {
            self.controls.set(Control::Prover, 0)?;
            let ticket = self.tickets.issue(marks, false)?;
            let probing = thread::Builder::new().spawn(move || {
                ticket.present();
                let outcome = probe();
                TicketNumber::PROBE_DONE.present();
                outcome
            });
            let outcome = probing?.join().map_err(|_| anyhow!("the probe crashed"))?;
            self.tickets.settle(ticket)?;
            let ours = self.controls.get(Control::Prover)? == u64::from(self.instance);
            seen = match outcome {
                Err(error) if ours && error.raw_os_error() == Some(errno) => return Ok(()),
                Err(error) => format!("it failed for another reason: {error}"),
                Ok(()) => "it was let through".to_owned(),
            };
        }
        Err(Failure::new(
            NOT_ENFORCED,
            format_args!("the guard's probe tried to {what}, and {seen}"),
            format_args!(
                "boot with `bpf` in the kernel's `lsm=` list, and make sure that {DENIED} and {CAPPED} can be read"
            ),
        )
        .into())
    }
}
