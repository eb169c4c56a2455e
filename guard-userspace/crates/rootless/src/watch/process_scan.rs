//! Finds the processes that have started since the last poll, without listing `/proc` each time.
//! The kernel assigns pids in order, so it is enough to try those up to the latest.

use std::{
    collections::HashSet,
    fs::File,
    mem,
    os::unix::fs::FileExt,
    time::{Duration, Instant},
};

use guard_linux::{cpu_clock, thread};
use rustix::{
    io::Errno,
    process::{Pid, getpriority_process},
};

/// Past this many new pids, a listing is cheaper than trying each.
const MAX_PIDS_TO_TRY: u32 = 4096;
/// `/proc` is still listed this often, to find a process that was very slow to appear.
const LISTING_GAP: Duration = Duration::from_secs(5);
const LISTING_GAP_WITHOUT_LOADAVG: Duration = Duration::from_millis(20);

pub struct ProcessScanner {
    /// `/proc/loadavg`, whose last field is the latest pid.
    /// `None` under gVisor and LXCFS, which fake it.
    loadavg: Option<File>,
    latest: u32,
    pending: Vec<PendingPids>,
    /// The pids that need not be returned again. Some have exited.
    seen: HashSet<u32>,
    /// When `/proc` was last listed, and the latest pid then. `None` if it must be listed at once.
    listed: Option<(Instant, u32)>,
}

/// Pids that were assigned but not yet visible, which on a busy kernel can last a while. Most
/// belong to threads or to processes that have exited, so the wait before each retry doubles.
struct PendingPids {
    pids: Vec<u32>,
    missed: Instant,
    next_try: Instant,
}

impl ProcessScanner {
    /// Call it on a newly started thread, whose id shows whether `/proc/loadavg` is plausible.
    /// `is_fresh` means that no process of the run exists yet.
    pub fn new(is_fresh: bool) -> Self {
        let ours = rustix::thread::gettid().as_raw_pid().cast_unsigned();
        let loadavg = File::open("/proc/loadavg").ok();
        let latest = loadavg.as_ref().and_then(latest_pid).unwrap_or(0);
        let is_plausible = latest >= ours && latest - ours < MAX_PIDS_TO_TRY;
        Self {
            loadavg: loadavg.filter(|_| is_plausible),
            latest,
            pending: Vec::new(),
            // Otherwise the search for missed parents would go on into our own ancestors.
            seen: HashSet::from([std::process::id()]),
            listed: (is_fresh && is_plausible).then(|| (Instant::now(), latest)),
        }
    }

    pub fn retry(&mut self, pids: Vec<u32>, now: Instant) {
        if !pids.is_empty() {
            self.pending.push(PendingPids {
                pids,
                missed: now,
                next_try: now,
            });
        }
    }

    /// Notes a process that was found some other way. Returns whether it is new.
    pub fn mark_seen(&mut self, pid: u32) -> bool {
        self.seen.insert(pid)
    }

    /// The new processes of the whole host. A pid is returned again only when it has been reused.
    pub fn new_pids(&mut self, now: Instant) -> Vec<u32> {
        let latest = self.loadavg.as_ref().and_then(latest_pid);
        let previous = mem::replace(&mut self.latest, latest.unwrap_or(0));
        let mut found = self.retry_pending(now);
        let is_listing_due = match (latest, self.listed) {
            (None, Some((at, _))) => now >= at + LISTING_GAP_WITHOUT_LOADAVG,
            (Some(latest), Some((at, then))) if latest.wrapping_sub(previous) < MAX_PIDS_TO_TRY => {
                let (visible, pending): (Vec<_>, _) = (previous + 1..=latest).partition(exists);
                found.extend(visible);
                self.retry(pending, now);
                latest != then && now >= at + LISTING_GAP
            }
            // The pids have wrapped or jumped, so any that we have seen may have been reused.
            _ => {
                self.seen.clear();
                true
            }
        };
        self.seen.extend(&found);
        if is_listing_due && let Ok(all) = thread::numeric_entries("/proc") {
            let earlier = mem::replace(&mut self.seen, all.collect());
            found.extend(self.seen.difference(&earlier));
            self.listed = Some((now, self.latest));
        }
        found
    }

    fn retry_pending(&mut self, now: Instant) -> Vec<u32> {
        let mut visible = Vec::new();
        for pending in self.pending.iter_mut().filter(|it| now >= it.next_try) {
            visible.extend(pending.pids.extract_if(.., |pid| exists(pid)));
            pending.next_try = now + (now - pending.missed);
        }
        (self.pending).retain(|it| !it.pids.is_empty() && it.next_try < it.missed + LISTING_GAP);
        visible
    }
}

/// A new process has a CPU clock just before `/proc` shows it. `getpriority` agrees with `/proc`.
fn exists(&pid: &u32) -> bool {
    cpu_clock::of_process(pid).is_some()
        && getpriority_process(Pid::from_raw(pid.cast_signed())) != Err(Errno::SRCH)
}

fn latest_pid(loadavg: &File) -> Option<u32> {
    let mut line = [0; 96];
    let len = loadavg.read_at(&mut line, 0).ok()?;
    let mut words = str::from_utf8(&line[..len]).ok()?.split_whitespace();
    words.next_back()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_new_process_is_found_once_with_loadavg_or_without() {
        for has_loadavg in [true, false] {
            let (mut scanner, now) = (ProcessScanner::new(true), Instant::now());
            scanner.loadavg.take_if(|_| !has_loadavg);
            let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
            let finds = [1, 2, 3].map(|it| {
                scanner
                    .new_pids(now + it * LISTING_GAP)
                    .contains(&child.id())
            });
            child.wait().unwrap();
            assert_eq!(finds, [true, false, false]);
        }
    }

    #[test]
    fn the_watcher_itself_is_never_a_missed_parent() {
        assert!(!ProcessScanner::new(true).mark_seen(std::process::id()));
    }

    #[test]
    fn a_process_that_is_slow_to_appear_is_found_within_twice_that_time() {
        // No process can have this pid.
        const ABSENT: u32 = 1 << 23;
        let us = std::process::id();
        for delay in [1, 10, 100, 1000] {
            let (mut scanner, start) = (ProcessScanner::new(true), Instant::now());
            scanner.retry(vec![ABSENT], start);
            let found = (1..).find(|&ms| {
                if ms == delay {
                    scanner.pending[0].pids.push(us);
                }
                ms > 2 * delay || scanner.retry_pending(start + Duration::from_millis(ms)) == [us]
            });
            assert!(found <= Some(2 * delay), "{delay} ms");
            scanner.retry_pending(start + LISTING_GAP);
            assert!(scanner.pending.is_empty());
        }
    }
}
