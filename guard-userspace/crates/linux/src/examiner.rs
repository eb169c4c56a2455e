//! Looks at processes that may block whoever looks.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use procfs::process::Process;

/// How long one process may hold up the search.
const PATIENCE: Duration = Duration::from_secs(2);
/// Each process that blocks costs a thread until it lets go.
const MAX_BLOCKED: usize = 16;

/// A process's id and start time, which together are never reused.
pub type Incarnation = (i32, u64);

type Examine = dyn Fn(&Process) -> Vec<u64> + Send + Sync;

/// Looks at processes from a thread that can be left behind with one that blocks it.
pub struct Examiner {
    examine: Arc<Examine>,
    worker: Option<(mpsc::Sender<Process>, mpsc::Receiver<Vec<u64>>)>,
    known: HashMap<Incarnation, Vec<u64>>,
    pub blocked: Vec<i32>,
}

impl Examiner {
    pub fn new(examine: impl Fn(&Process) -> Vec<u64> + Send + Sync + 'static) -> Self {
        Self {
            examine: Arc::new(examine),
            worker: None,
            known: HashMap::new(),
            blocked: Vec::new(),
        }
    }

    pub fn keys_of(&mut self, process: Process, who: Incarnation) -> Result<Vec<u64>> {
        if let Some(keys) = self.known.get(&who) {
            return Ok(keys.clone());
        }
        let (questions, answers) = self.worker.take().map_or_else(|| self.hire(), Ok)?;
        let _ = questions.send(process);
        let keys = answers.recv_timeout(PATIENCE).ok();
        match keys {
            Some(_) => self.worker = Some((questions, answers)),
            None => self.blocked.push(who.0),
        }
        ensure!(
            self.blocked.len() <= MAX_BLOCKED,
            "too many processes block the search through /proc"
        );
        Ok(self
            .known
            .entry(who)
            .or_insert(keys.unwrap_or_default())
            .clone())
    }

    fn hire(&self) -> io::Result<(mpsc::Sender<Process>, mpsc::Receiver<Vec<u64>>)> {
        let ((ask, questions), (answer, answers)) = (mpsc::channel(), mpsc::channel());
        let examine = Arc::clone(&self.examine);
        thread::Builder::new()
            .name("examine".into())
            .spawn(move || {
                (questions.into_iter()).try_for_each(|process| answer.send(examine(&process)))
            })?;
        Ok((ask, answers))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_blocks_hides_no_other() {
        let mut examiner = Examiner::new(|process| {
            if process.pid == 1 {
                thread::sleep(Duration::MAX);
            }
            vec![7]
        });
        let mut keys_of = |process: Process| {
            let who = (process.pid, 0);
            examiner.keys_of(process, who).unwrap()
        };
        assert!(keys_of(Process::new(1).unwrap()).is_empty());
        assert_eq!(keys_of(Process::myself().unwrap()), [7]);
        assert_eq!(examiner.blocked, [1]);
    }
}
