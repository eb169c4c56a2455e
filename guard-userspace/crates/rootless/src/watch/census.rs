//! Finds the processes that have started since the last look, without listing `/proc` each time.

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

/// Past this many new ids, a listing is cheaper than trying each.
const MAX_STRIDE: u32 = 4096;
/// How often `/proc` is listed for a process that was slow to appear, and how often if there is no cursor.
const BACKSTOP: Duration = Duration::from_secs(5);
const WITHOUT_CURSOR: Duration = Duration::from_millis(20);

pub struct Census {
    /// `/proc/loadavg`, which ends with the latest id. gVisor and LXCFS make that up.
    cursor: Option<File>,
    latest: u32,
    unborn: Vec<Unborn>,
    /// The processes that have been returned, some of which have ended.
    seen: HashSet<u32>,
    /// `None` until the first listing, and the latest id then.
    listed: Option<(Instant, u32)>,
}

/// An id is given out before its process can be seen, and a busy kernel may be long about the rest.
/// Most such ids are of threads, or of processes that have ended, so each wait is twice the last.
struct Unborn {
    ids: Vec<u32>,
    missed: Instant,
    next_try: Instant,
}

impl Census {
    /// Call it on a thread or in a process that has just started. `is_fresh` says that no
    /// process of interest exists yet.
    pub fn new(is_fresh: bool) -> Self {
        let ours = rustix::thread::gettid().as_raw_pid().cast_unsigned();
        let cursor = File::open("/proc/loadavg").ok();
        let latest = cursor.as_ref().and_then(latest_id).unwrap_or(0);
        let is_true = latest
            .checked_sub(ours)
            .is_some_and(|since| since < MAX_STRIDE);
        Self {
            cursor: cursor.filter(|_| is_true),
            latest,
            unborn: Vec::new(),
            seen: HashSet::new(),
            listed: (is_fresh && is_true).then(|| (Instant::now(), latest)),
        }
    }

    pub fn try_again(&mut self, ids: Vec<u32>, now: Instant) {
        if !ids.is_empty() {
            self.unborn.push(Unborn {
                ids,
                missed: now,
                next_try: now,
            });
        }
    }

    /// Notes a process that was found some other way, and says whether it is a newcomer.
    pub fn add(&mut self, id: u32) -> bool {
        self.seen.insert(id)
    }

    /// Processes of the whole host, each once. An id comes again when it has been reused.
    pub fn newcomers(&mut self, now: Instant) -> Vec<u32> {
        let latest = self.cursor.as_ref().and_then(latest_id);
        let previous = mem::replace(&mut self.latest, latest.unwrap_or(0));
        let mut found = self.late_births(now);
        let is_listing_due = match (latest, self.listed) {
            (None, Some((at, _))) => now >= at + WITHOUT_CURSOR,
            (Some(latest), Some((at, then))) if latest.wrapping_sub(previous) < MAX_STRIDE => {
                let (born, unborn): (Vec<_>, _) = (previous + 1..=latest).partition(exists);
                found.extend(born);
                self.try_again(unborn, now);
                latest != then && now >= at + BACKSTOP
            }
            // The ids have wrapped or leapt, so any of those that were seen may be another's now.
            _ => {
                self.seen.clear();
                true
            }
        };
        self.seen.extend(&found);
        if is_listing_due && let Ok(all) = thread::numbered("/proc") {
            let earlier = mem::replace(&mut self.seen, all.collect());
            found.extend(self.seen.difference(&earlier));
            self.listed = Some((now, self.latest));
        }
        found
    }

    fn late_births(&mut self, now: Instant) -> Vec<u32> {
        let mut born = Vec::new();
        for unborn in self.unborn.iter_mut().filter(|it| now >= it.next_try) {
            born.extend(unborn.ids.extract_if(.., |id| exists(id)));
            unborn.next_try = now + (now - unborn.missed);
        }
        (self.unborn).retain(|it| !it.ids.is_empty() && it.next_try < it.missed + BACKSTOP);
        born
    }
}

/// A new process has a clock a moment before `/proc` shows it. `getpriority` finds it as `/proc` does.
fn exists(&id: &u32) -> bool {
    cpu_clock::of_process(id).is_some()
        && getpriority_process(Pid::from_raw(id.cast_signed())) != Err(Errno::SRCH)
}

fn latest_id(loadavg: &File) -> Option<u32> {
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
    fn a_new_process_is_found_once_with_a_cursor_or_without() {
        for has_cursor in [true, false] {
            let (mut census, now) = (Census::new(true), Instant::now());
            census.cursor.take_if(|_| !has_cursor);
            let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
            let finds =
                [1, 2, 3].map(|it| census.newcomers(now + it * BACKSTOP).contains(&child.id()));
            child.wait().unwrap();
            assert_eq!(finds, [true, false, false]);
        }
    }

    #[test]
    fn a_process_that_is_slow_to_appear_is_found_within_twice_that_time() {
        // No process can have this id.
        const ABSENT: u32 = 1 << 23;
        let us = std::process::id();
        for delay in [1, 10, 100, 1000] {
            let (mut census, start) = (Census::new(true), Instant::now());
            census.try_again(vec![ABSENT], start);
            let found = (1..).find(|&ms| {
                if ms == delay {
                    census.unborn[0].ids.push(us);
                }
                ms > 2 * delay || census.late_births(start + Duration::from_millis(ms)) == [us]
            });
            assert!(found <= Some(2 * delay), "{delay} ms");
            census.late_births(start + BACKSTOP);
            assert!(census.unborn.is_empty());
        }
    }
}
