//! Lookups that may never return: a path on a server that hangs, or a user while LDAP is down.
//!
//! Commands, and a guard that is starting, wait for them. A running guard times out instead.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use tokio::sync::Notify;

/// How long one name may delay the guard. It is not waited for again until its lookup returns.
const TIMEOUT: Duration = Duration::from_secs(2);

static HAS_TIMEOUT: AtomicBool = AtomicBool::new(false);
static LATE_RESULT: Notify = Notify::const_new();

pub fn enable_timeouts() {
    HAS_TIMEOUT.store(true, Ordering::Relaxed);
}

/// Returns once a lookup that timed out has found a new value. Safe to cancel.
pub async fn late_result() {
    LATE_RESULT.notified().await;
}

pub struct TimedLookup<T> {
    find: fn(&str) -> Option<T>,
    names: Mutex<BTreeMap<String, LookupState<T>>>,
}

type Pending<T> = mpsc::Receiver<Option<T>>;

struct LookupState<T> {
    last: Option<T>,
    overdue: Option<Pending<T>>,
}

impl<T: Clone + PartialEq + Send + 'static> TimedLookup<T> {
    pub const fn new(find: fn(&str) -> Option<T>) -> Self {
        Self {
            find,
            names: Mutex::new(BTreeMap::new()),
        }
    }

    pub fn get(&self, name: &str) -> Option<T> {
        self.within(name, HAS_TIMEOUT.load(Ordering::Relaxed).then_some(TIMEOUT))
    }

    /// Returns the previous value for as long as the name's lookup is overdue.
    fn within(&self, name: &str, timeout: Option<Duration>) -> Option<T> {
        let mut names = self.names.lock().unwrap_or_else(PoisonError::into_inner);
        let LookupState { last, overdue } = names.entry(name.to_owned()).or_insert(LookupState {
            last: None,
            overdue: None,
        });
        match overdue.as_ref().map(mpsc::Receiver::try_recv) {
            Some(Err(mpsc::TryRecvError::Empty)) => return last.clone(),
            Some(late) => (*last, *overdue) = (late.ok().flatten(), None),
            None => {}
        }
        let started = timeout.and_then(|timeout| {
            let results = self.spawn(name, last.clone(), timeout)?;
            Some((results.recv_timeout(timeout), results))
        });
        match started {
            None => *last = (self.find)(name),
            Some((Ok(found), _)) => *last = found,
            Some((Err(_), results)) => {
                let name = guard_text::printable(name);
                tracing::warn!(
                    "looking up `{name}` takes long, so its selector may miss processes until that ends"
                );
                *overdue = Some(results);
            }
        }
        last.clone()
    }

    fn spawn(&self, name: &str, last: Option<T>, timeout: Duration) -> Option<Pending<T>> {
        let ((sender, results), find, name) = (mpsc::channel(), self.find, name.to_owned());
        let due = Instant::now() + timeout;
        let worker = thread::Builder::new().spawn(move || {
            let found = find(&name);
            let is_new = found != last;
            if sender.send(found).is_ok() && is_new && Instant::now() >= due {
                LATE_RESULT.notify_one();
            }
        });
        worker.ok().map(|_| results)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;

    use super::*;

    #[test]
    fn a_name_that_hangs_keeps_its_last_value_and_hides_no_other() {
        static CALLS: AtomicU32 = AtomicU32::new(0);
        let lookup = TimedLookup::new(|name| {
            let count = CALLS.fetch_add(1, Ordering::Relaxed);
            if name == "server" && count != 0 {
                thread::sleep(Duration::MAX);
            }
            Some(count)
        });
        assert_eq!(lookup.within("server", None), Some(0));
        let results = ["server", "server", "local"].map(|it| lookup.within(it, Some(TIMEOUT)));
        assert_eq!(results, [0, 0, 2].map(Some));
    }

    #[tokio::test]
    async fn a_result_that_comes_late_is_announced() {
        static DIRECTORY: Mutex<()> = Mutex::new(());
        let lookup = TimedLookup::new(|_| DIRECTORY.lock().ok().map(|_| 7));
        let unreachable = DIRECTORY.lock();
        assert_eq!(lookup.within("user", Some(Duration::ZERO)), None);
        drop(unreachable);
        late_result().await;
        assert_eq!(lookup.within("user", Some(Duration::ZERO)), Some(7));
    }
}
