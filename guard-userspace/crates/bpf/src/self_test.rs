//! The self-test: a marked thread, the probe, opens and reads files and must be refused.
//!
//! Attaching proves nothing, since LSM programs attach even where the kernel will never run them.

use std::{io, thread};

use anyhow::{Result, anyhow};
use guard_common::{
    abi::control::Control,
    matcher::{keys::PROBE_KEY, marks::Marks},
};
use guard_control::ticket::TicketNumber;
use guard_engine::{probe, probe::NOT_ENFORCED};
use guard_error::Failure;
use guard_policy::tables::probe::{CAPPED, DENIED};

use crate::{counters::SampleCount, maps::Controls, read_operations::SampleRead, tickets::Tickets};

/// Under `fmod_ret` the kernel may skip a call.
const ATTEMPTS: usize = 3;

/// Whether the probe was refused. An outer error means that the test could not be run.
pub type SelfTestResult = Result<(), Failure>;

pub struct SelfTest {
    pub tickets: Tickets,
    pub controls: Controls,
    pub instance: u32,
}

impl SelfTest {
    pub fn denial(&mut self) -> Result<SelfTestResult> {
        self.expect_refusal(
            &format!("open {DENIED}"),
            libc::EACCES,
            probe::open_denied_file,
        )
    }

    pub fn cap(&mut self) -> Result<SelfTestResult> {
        self.expect_refusal(
            &format!("read {CAPPED} past its cap"),
            libc::EFBIG,
            probe::read_past_cap,
        )
    }

    /// Reads a sample, and compares what it gave with what this instance's counters saw.
    pub fn count(&mut self, sample: SampleRead) -> Result<SampleCount> {
        let mut count = SampleCount::Exact;
        for _ in 0..ATTEMPTS {
            self.controls
                .set(Control::TestedInstance, self.instance.into())?;
            self.controls.set(Control::ProbeBytes, 0)?;
            let delivered = match self.on_marked_thread(move || sample.read())? {
                Ok(delivered) => delivered as u64,
                Err(error) => return Ok(SampleCount::Untried(error.to_string())),
            };
            count = match self.controls.get(Control::ProbeBytes)? {
                counted if counted == delivered => return Ok(SampleCount::Exact),
                counted => SampleCount::Wrong { delivered, counted },
            };
        }
        Ok(count)
    }

    /// The refusal must come from this instance's programs, not from an older guard's or another
    /// LSM.
    fn expect_refusal(
        &mut self,
        what: &str,
        errno: i32,
        probe: fn() -> io::Result<()>,
    ) -> Result<SelfTestResult> {
        let mut seen = String::new();
        for _ in 0..ATTEMPTS {
            self.controls.set(Control::TestedInstance, 0)?;
            let outcome = self.on_marked_thread(probe)?;
            let ours = self.controls.get(Control::TestedInstance)? == u64::from(self.instance);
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
        marks.keys[0] = PROBE_KEY;
        let ticket = self.tickets.issue(marks, false)?;
        let probing = thread::Builder::new().spawn(move || {
            ticket.present();
            let outcome = probe();
            TicketNumber::PROBE_DONE.present();
            outcome
        });
        let outcome = probing.map(thread::JoinHandle::join);
        let marked = self.tickets.collect(ticket);
        let outcome = outcome?.map_err(|_| anyhow!("the probe crashed"))?;
        marked?;
        Ok(outcome)
    }
}
