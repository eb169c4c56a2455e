//! Adoption: marks the programs that were already running when their `executable` or `env` selector
//! was loaded.
//!
//! The LSM hooks mark a program only as it starts. The search for older ones runs on another
//! thread.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    future, mem,
    path::Path,
};

use anyhow::Result;
use guard_bpf::BpfGuard;
use guard_common::matcher::selection::Selection;
use guard_error::{Failure, OngoingFailure};
use guard_linux::wait;
use tokio::{sync::watch, task::JoinHandle};

const MAX_LISTED: usize = 8;

/// The pids that could not be marked, each with the reason.
type LeftOut = BTreeMap<u32, String>;

#[derive(Default)]
pub struct Adoption {
    /// The keys of the selectors that have been searched for, or are being searched for.
    searched: HashSet<u64>,
    /// The selectors that wait for the current search to end.
    pending: HashMap<u64, Selection>,
    search: Option<JoinHandle<Result<LeftOut>>>,
    is_searching: watch::Sender<bool>,
    left_out: LeftOut,
    problem: OngoingFailure,
}

impl Adoption {
    /// Queues a search for the new selectors among these, or for all of them after a failure.
    pub fn request(&mut self, programs: &HashMap<u64, Selection>) {
        if self.problem.get().is_some() {
            self.searched.clear();
        }
        self.searched.retain(|key| programs.contains_key(key));
        self.pending = programs.clone();
        self.pending.retain(|key, _| !self.searched.contains(key));
    }

    pub fn start_if_due(&mut self, guard: &mut BpfGuard) {
        if self.search.is_none() && !self.pending.is_empty() {
            let (wanted, adopter) = (mem::take(&mut self.pending), guard.adopter());
            self.searched.extend(wanted.keys());
            self.search = Some(tokio::spawn(wait::on_new_thread(move || {
                adopter?.adopt(&wanted)
            })));
        }
        self.is_searching.send_replace(self.search.is_some());
    }

    pub fn is_searching(&self) -> bool {
        self.search.is_some()
    }

    /// Resolves once no search is under way.
    pub fn idle(&self) -> impl Future<Output = ()> + use<> {
        let mut is_searching = self.is_searching.subscribe();
        async move { drop(is_searching.wait_for(|is_searching| !is_searching).await) }
    }

    /// Returns when a search ends. Safe to cancel.
    pub async fn finished(&mut self) {
        let Some(search) = &mut self.search else {
            return future::pending().await;
        };
        let outcome = search.await.unwrap_or_else(|crash| Err(crash.into()));
        self.search = None;
        self.problem.set(match &outcome {
            Ok(left_out) => describe(left_out),
            Err(error) => Some(not_adopted(format_args!("{error:#}"))),
        });
        self.left_out = outcome.unwrap_or_default();
    }

    pub fn problem(&mut self) -> Option<&Failure> {
        let before = self.left_out.len();
        self.left_out
            .retain(|pid, _| Path::new(&format!("/proc/{pid}")).exists());
        if self.left_out.len() != before {
            self.problem.set(describe(&self.left_out));
        }
        self.problem.get()
    }
}

fn describe(left_out: &LeftOut) -> Option<Failure> {
    let named = (left_out.iter().take(MAX_LISTED))
        .map(|(pid, reason)| format!("process {pid}, as {reason}"));
    let named = named.collect::<Vec<_>>().join("; ");
    (!left_out.is_empty()).then(|| not_adopted(format_args!("{} in all: {named}", left_out.len())))
}

fn not_adopted(cause: std::fmt::Arguments) -> Failure {
    Failure::new(
        "guard.not-adopted",
        format_args!(
            "programs that started before their `executable` or `env` selector may not be guarded: {cause}"
        ),
        "restart those programs, or send the guard SIGHUP to search again",
    )
}
