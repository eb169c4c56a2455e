//! A probe that keeps trying a denied file and a tripped descriptor.

use super::{
    Guard, MIB,
    policy::{DENIED, ZERO},
    skip, wait_until,
};
use crate::probe::{Outcome, Plan, Probe, Request};

pub struct ReadLoop(Probe);

impl ReadLoop {
    pub fn start(guard: &Guard, tagged: Probe) -> Self {
        if guard.status()["mechanism"] != "lsm" {
            skip("fmod_ret can miss a call");
        }
        let control = Self(Probe::unguarded());
        control
            .0
            .must(Request::StartReadLoop(DENIED.into(), control.0.open(ZERO)));
        control.await_more_attempts();
        assert_eq!(control.0.must(Request::StopReadLoop), control.attempts());

        let zero = tagged.open(ZERO);
        assert_eq!(tagged.read(zero, Plan::STREAM), Outcome::capped(MIB));
        tagged.must(Request::StartReadLoop(DENIED.into(), zero));
        Self(tagged)
    }

    fn attempts(&self) -> u64 {
        self.0.must(Request::CountAttempts)
    }

    pub fn await_more_attempts(&self) {
        let before = self.attempts();
        wait_until("another attempt", || self.attempts() > before);
    }

    #[track_caller]
    pub fn assert_nothing_got_through(self) {
        self.await_more_attempts();
        print!("[{} attempts] ", self.attempts());
        assert_eq!(self.0.must(Request::StopReadLoop), 0);
    }
}
