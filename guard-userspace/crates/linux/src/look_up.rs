//! Look-ups that may never return: a path on a server that hangs, or a user in a directory that is away.
//!
//! A command waits for them, and so does a guard that is starting. One that is serving cannot.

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

/// How long one name may hold a guard up, once.
const PATIENCE: Duration = Duration::from_secs(2);

static IS_SERVING: AtomicBool = AtomicBool::new(false);
static LATE_ANSWER: Notify = Notify::const_new();

pub fn stop_waiting() {
    IS_SERVING.store(true, Ordering::Relaxed);
}

/// Returns once a look-up that was given up on has found something new. Safe to cancel.
pub async fn late_answer() {
    LATE_ANSWER.notified().await;
}

pub struct LookUp<T> {
    find: fn(&str) -> Option<T>,
    names: Mutex<BTreeMap<String, Name<T>>>,
}

struct Name<T> {
    last: Option<T>,
    overdue: Option<mpsc::Receiver<Option<T>>>,
}

impl<T: Clone + PartialEq + Send + 'static> LookUp<T> {
    pub const fn new(find: fn(&str) -> Option<T>) -> Self {
        Self {
            find,
            names: Mutex::new(BTreeMap::new()),
        }
    }

    pub fn of(&self, name: &str) -> Option<T> {
        self.within(name, IS_SERVING.load(Ordering::Relaxed).then_some(PATIENCE))
    }

    /// The answer, or the last one for as long as this is overdue.
    fn within(&self, name: &str, patience: Option<Duration>) -> Option<T> {
        let mut names = self.names.lock().unwrap_or_else(PoisonError::into_inner);
        let Name { last, overdue } = names.entry(name.to_owned()).or_insert(Name {
            last: None,
            overdue: None,
        });
        match overdue.as_ref().map(mpsc::Receiver::try_recv) {
            Some(Err(mpsc::TryRecvError::Empty)) => return last.clone(),
            Some(late) => (*last, *overdue) = (late.ok().flatten(), None),
            None => {}
        }
        let asked = patience.and_then(|patience| {
            let answers = self.ask(name, last.clone(), patience)?;
            Some((answers.recv_timeout(patience), answers))
        });
        match asked {
            None => *last = (self.find)(name),
            Some((Ok(found), _)) => *last = found,
            Some((Err(_), answers)) => {
                let name = guard_text::printable(name);
                tracing::warn!(
                    "looking up `{name}` takes long, so its selector may miss processes until that ends"
                );
                *overdue = Some(answers);
            }
        }
        last.clone()
    }

    fn ask(
        &self,
        name: &str,
        last: Option<T>,
        patience: Duration,
    ) -> Option<mpsc::Receiver<Option<T>>> {
        let ((answer, answers), find, name) = (mpsc::channel(), self.find, name.to_owned());
        let due = Instant::now() + patience;
        let asker = thread::Builder::new().spawn(move || {
            let found = find(&name);
            let is_new = found != last;
            if answer.send(found).is_ok() && is_new && Instant::now() >= due {
                LATE_ANSWER.notify_one();
            }
        });
        asker.ok().map(|_| answers)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;

    use super::*;

    #[test]
    fn a_name_that_hangs_keeps_its_last_answer_and_hides_no_other() {
        static ASKED: AtomicU32 = AtomicU32::new(0);
        let look_up = LookUp::new(|name| {
            let count = ASKED.fetch_add(1, Ordering::Relaxed);
            if name == "server" && count != 0 {
                thread::sleep(Duration::MAX);
            }
            Some(count)
        });
        assert_eq!(look_up.within("server", None), Some(0));
        let answers = ["server", "server", "local"].map(|it| look_up.within(it, Some(PATIENCE)));
        assert_eq!(answers, [0, 0, 2].map(Some));
    }

    #[tokio::test]
    async fn an_answer_that_comes_late_is_announced() {
        static DIRECTORY: Mutex<()> = Mutex::new(());
        let look_up = LookUp::new(|_| DIRECTORY.lock().ok().map(|_| 7));
        let away = DIRECTORY.lock();
        assert_eq!(look_up.within("user", Some(Duration::ZERO)), None);
        drop(away);
        late_answer().await;
        assert_eq!(look_up.within("user", Some(Duration::ZERO)), Some(7));
    }
}
