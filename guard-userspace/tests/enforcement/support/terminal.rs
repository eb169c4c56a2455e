//! A terminal to type at, with a session of its own.

use std::{
    fs::File,
    io::{Read, Write},
    process::Command,
};

use rustix::pty::{self, OpenptFlags};

use super::{STEP_TIMEOUT, host, poll};
use crate::probe::{Descendant, FLAG, Probe, Request};

pub struct Terminal {
    keyboard: File,
    /// The leader of the session, which can be turned into any command.
    pub session: Probe,
}

impl Terminal {
    pub fn new() -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&keyboard).unwrap();
        rustix::io::ioctl_fionbio(&keyboard, true).unwrap();
        let terminal = pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        let mut session =
            Probe::launch(Command::new(host::probe()).arg(FLAG), Some(terminal.into()));
        session.continue_in(Descendant::Session);
        session.must(Request::TakeTerminal);
        Self { keyboard, session }
    }

    /// Types, and returns what is shown from then until `text` is.
    #[track_caller]
    pub fn type_and_await(&mut self, keys: &str, text: &str) -> String {
        let mut screen = String::new();
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        let shown = poll(STEP_TIMEOUT, || {
            self.keyboard.read_to_string(&mut screen).ok();
            screen.contains(text).then_some(())
        });
        assert!(shown.is_some(), "no {text:?} in {screen:?}");
        screen
    }
}
