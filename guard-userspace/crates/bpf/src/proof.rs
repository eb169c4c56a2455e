//! Proves that the hooks refuse. LSM programs attach without complaint on a
//! kernel that will never run them, so attaching shows nothing.

use std::{io, thread};

use anyhow::{Result, anyhow};
use guard_common::{
    abi::control::Control,
    matcher::{names::PROBE_KEY, subject::Marks},
};
use guard_control::ticket::TicketNumber;
use guard_engine::{probe, probe::NOT_ENFORCED};
use guard_error::Failure;
use guard_policy::tables::probe::{CAPPED, DENIED};

use crate::{counters::Sample, maps::Controls, meters::Count, tickets::Tickets};

/// Under `fmod_ret` the kernel may skip a call.
const ATTEMPTS: usize = 3;

/// Whether the probe was refused. An error around it means that it could not be tried.
pub type Proof = Result<(), Failure>;

pub struct Prover {
    pub tickets: Tickets,
    pub controls: Controls,
    pub instance: u32,
}

impl Prover {
    pub fn denial(&mut self) -> Result<Proof> {
        self.provoke(
            &format!("open {DENIED}"),
            libc::EACCES,
            probe::open_denied_file,
        )
    }

    pub fn cap(&mut self) -> Result<Proof> {
        self.provoke(
            &format!("read {CAPPED} past its cap"),
            libc::EFBIG,
            probe::read_past_cap,
        )
    }

    /// Reads a sample, and compares what it gave with what this instance's counters saw.
    pub fn count(&mut self, sample: Sample) -> Result<Count> {
        let mut count = Count::Exact;
        for _ in 0..ATTEMPTS {
            self.controls.set(Control::Prover, self.instance.into())?;
            self.controls.set(Control::ProbeBytes, 0)?;
            let delivered = match self.on_marked_thread(move || sample.read())? {
                Ok(delivered) => delivered as u64,
                Err(error) => return Ok(Count::Untried(error.to_string())),
            };
            count = match self.controls.get(Control::ProbeBytes)? {
                counted if counted == delivered => return Ok(Count::Exact),
                counted => Count::Wrong { delivered, counted },
            };
        }
        Ok(count)
    }

    /// The refusal must come from this instance's programs, not from an older guard's or another module.
    fn provoke(&mut self, what: &str, errno: i32, probe: fn() -> io::Result<()>) -> Result<Proof> {
        let mut seen = String::new();
        for _ in 0..ATTEMPTS {
            self.controls.set(Control::Prover, 0)?;
            let outcome = self.on_marked_thread(probe)?;
            let ours = self.controls.get(Control::Prover)? == u64::from(self.instance);
            seen = match outcome {
                Err(error) if ours && error.raw_os_error() == Some(errno) => return Ok(Ok(())),
                Err(error) => format!("it failed for another reason: {error}"),
                Ok(()) => "it was let through".to_owned(),
            };
        }
        Ok(Err(Failure::new(
            NOT_ENFORCED,
            format_args!("the guard's probe tried to {what}, and {seen}"),
            format_args!(
                "boot with `bpf` in the kernel's `lsm=` list, and make sure that {DENIED} and {CAPPED} can be read"
            ),
        )))
    }

    fn on_marked_thread<T: Send + 'static>(
        &mut self,
        probe: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let mut marks = Marks {
            run: PROBE_KEY,
            ..Marks::default()
        };
        marks.facts[0] = PROBE_KEY;
        let ticket = self.tickets.issue(marks, false)?;
        let probing = thread::Builder::new().spawn(move || {
            ticket.present();
            let outcome = probe();
            TicketNumber::PROBE_DONE.present();
            outcome
        });
        let outcome = probing.map(thread::JoinHandle::join);
        let marked = self.tickets.settle(ticket);
        let outcome = outcome?.map_err(|_| anyhow!("the probe crashed"))?;
        marked?;
        Ok(outcome)
    }
}
