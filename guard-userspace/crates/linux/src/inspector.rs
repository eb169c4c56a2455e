//! Inspects processes on a worker thread, since reading another process's memory can block.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use procfs::process::Process;

/// How long one process may delay the scan.
const TIMEOUT: Duration = Duration::from_secs(2);
/// Each process that blocks costs a thread until the read returns.
const MAX_BLOCKED: usize = 16;

/// A process's id and start time, which together are never reused.
pub type ProcessIdentity = (i32, u64);

type Inspect = dyn Fn(&Process) -> Vec<u64> + Send + Sync;
type Channels = (mpsc::Sender<Process>, mpsc::Receiver<Vec<u64>>);

/// Finds and caches each process's selector keys. A worker that blocks is abandoned and replaced.
pub struct ProcessInspector {
    inspect: Arc<Inspect>,
    worker: Option<Channels>,
    cache: HashMap<ProcessIdentity, Vec<u64>>,
    pub blocked: Vec<i32>,
}

impl ProcessInspector {
    pub fn new(inspect: impl Fn(&Process) -> Vec<u64> + Send + Sync + 'static) -> Self {
        Self {
            inspect: Arc::new(inspect),
            worker: None,
            cache: HashMap::new(),
            blocked: Vec::new(),
        }
    }

    pub fn keys_of(&mut self, process: Process, identity: ProcessIdentity) -> Result<Vec<u64>> {
        if let Some(keys) = self.cache.get(&identity) {
            return Ok(keys.clone());
        }
        let (requests, results) = self.worker.take().map_or_else(|| self.spawn_worker(), Ok)?;
        let _ = requests.send(process);
        let keys = results.recv_timeout(TIMEOUT).ok();
        match keys {
            Some(_) => self.worker = Some((requests, results)),
            None => self.blocked.push(identity.0),
        }
        ensure!(
            self.blocked.len() <= MAX_BLOCKED,
            "too many processes block the search through /proc"
        );
        let keys = keys.unwrap_or_default();
        self.cache.insert(identity, keys.clone());
        Ok(keys)
    }

    fn spawn_worker(&self) -> io::Result<Channels> {
        let ((send_request, requests), (send_result, results)) = (mpsc::channel(), mpsc::channel());
        let inspect = Arc::clone(&self.inspect);
        let work = move || (requests.iter()).try_for_each(|it| send_result.send(inspect(&it)));
        thread::Builder::new().name("examine".into()).spawn(work)?;
        Ok((send_request, results))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_blocks_hides_no_other() {
        let mut inspector = ProcessInspector::new(|process| {
            if process.pid == 1 {
                thread::sleep(Duration::MAX);
            }
            vec![7]
        });
        let mut keys_of = |process: Process| {
            let identity = (process.pid, 0);
            inspector.keys_of(process, identity).unwrap()
        };
        assert!(keys_of(Process::new(1).unwrap()).is_empty());
        assert_eq!(keys_of(Process::myself().unwrap()), [7]);
        assert_eq!(inspector.blocked, [1]);
    }
}
