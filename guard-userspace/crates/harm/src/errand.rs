//! A question to a filesystem. A server may never answer, so only a thread that can be left behind asks.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

/// How long the first answer may hold up a measurement.
const PATIENCE: Duration = Duration::from_millis(50);

pub struct Errand<T> {
    /// The latest answer.
    pub answer: Option<T>,
    asked: Option<mpsc::Receiver<Option<T>>>,
    has_waited: bool,
}

impl<T> Default for Errand<T> {
    fn default() -> Self {
        Self {
            answer: None,
            asked: None,
            has_waited: false,
        }
    }
}

impl<T: Send + 'static> Errand<T> {
    /// Asks, unless the last question is still open.
    pub fn send(&mut self, ask: impl FnOnce() -> Option<T> + Send + 'static) {
        if self.is_open() {
            return;
        }
        let (answer, answers) = mpsc::channel();
        let asker = thread::Builder::new().name("statfs".into());
        self.asked = (asker.spawn(move || answer.send(ask()).is_ok()).ok()).map(|_| answers);
        if !std::mem::replace(&mut self.has_waited, true) {
            self.collect(PATIENCE);
        }
    }

    /// Takes the answer if it has come, and says whether it is still awaited.
    pub fn is_open(&mut self) -> bool {
        self.collect(Duration::ZERO);
        self.asked.is_some()
    }

    fn collect(&mut self, patience: Duration) {
        match self.asked.as_ref().map(|it| it.recv_timeout(patience)) {
            None | Some(Err(RecvTimeoutError::Timeout)) => {}
            Some(answer) => (self.answer, self.asked) = (answer.ok().flatten(), None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_hangs_is_asked_once_and_heard_when_it_answers() {
        let (mut errand, (wake, woken)) = (Errand::default(), mpsc::channel());
        errand.send(move || woken.recv().ok());
        errand.send(|| Some(1));
        assert_eq!((errand.is_open(), errand.answer), (true, None));
        wake.send(2).unwrap();
        while errand.is_open() {
            thread::yield_now();
        }
        assert_eq!(errand.answer, Some(2));
    }
}
