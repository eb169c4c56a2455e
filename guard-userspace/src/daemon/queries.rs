//! Holds back the queries that need a scan of all processes, while another thread scans.

use std::time::Duration;

use anyhow::Result;
use guard_control::{protocol::Reply, status::StatusTarget};
use guard_linux::wait;
use guard_policy::pseudo_file::PseudoFile;
use tokio::{task::JoinSet, time};

use super::{
    scan::{ScanTarget, SelectionScan},
    socket::Responder,
    state::Daemon,
    status,
};
use crate::metrics::{Endpoint, Scrape};

/// How long a scan waits for running programs to be marked, so that it seldom sees half a reload.
const ADOPTION_TIMEOUT: Duration = Duration::from_secs(1);

pub enum ScanQuery {
    Status(Responder, Option<StatusTarget>),
    Runs(Responder),
    Explain(Responder, PseudoFile, Option<u32>),
    Metrics(Scrape),
}

/// A query whose scan has finished.
pub struct Scanned {
    query: ScanQuery,
    /// The scan knows policies by their index, which holds only for this generation.
    generation: u64,
    scan: Result<SelectionScan>,
}

#[derive(Default)]
pub struct PendingQueries(JoinSet<Scanned>);

impl PendingQueries {
    pub fn start(&mut self, daemon: &mut Daemon, query: ScanQuery) {
        let target = match &query {
            ScanQuery::Status(responder, Some(target)) => {
                ScanTarget::find(target, responder.client.pid, daemon.reconciler.sources)
            }
            ScanQuery::Explain(responder, _, Some(pid)) => Ok(ScanTarget::Process {
                pid: *pid,
                client: responder.client.pid,
            }),
            ScanQuery::Runs(responder) => Ok(ScanTarget::RunsSeenBy(responder.client.uid)),
            _ => Ok(ScanTarget::Nothing),
        };
        let guard = &mut daemon.reconciler.kernel;
        let (scanner, generation) = (guard.scanner(), guard.generation());
        let adopted = daemon.adoption.idle();
        self.0.spawn(async move {
            let _ = time::timeout(ADOPTION_TIMEOUT, adopted).await;
            Scanned {
                query,
                generation,
                scan: wait::on_new_thread(move || SelectionScan::take(&scanner?, target?)).await,
            }
        });
    }

    /// Safe to cancel.
    pub async fn next_scanned(&mut self) -> Option<Scanned> {
        self.0.join_next().await?.ok()
    }

    /// Answers a query, or scans again if the policies have changed meanwhile.
    pub fn answer(&mut self, daemon: &mut Daemon, scanned: Scanned) {
        let scan = scanned.scan;
        match scanned.query {
            query if scanned.generation != daemon.reconciler.kernel.generation() => {
                self.start(daemon, query);
            }
            ScanQuery::Status(responder, _) => {
                let status = scan.and_then(|it| status::status(daemon, &it, responder.client.uid));
                responder.answer(status.map(|status| Reply::Status(Box::new(status))));
            }
            ScanQuery::Runs(responder) => {
                responder.answer(scan.map(|scan| Reply::Runs(status::runs(daemon, scan))));
            }
            ScanQuery::Explain(responder, file, _) => {
                let applicable = scan.map(|scan| scan.target.map(|target| target.policies));
                let outcomes = applicable.and_then(|it| status::explain(daemon, &file, it));
                responder.answer(outcomes.map(Reply::Outcomes));
            }
            // A scan fails when the guard is short of resources, and then the other metrics matter most.
            ScanQuery::Metrics(scrape) => {
                let metrics = status::metrics(daemon, &scan.unwrap_or_default());
                scrape.answer(metrics.map_err(|error| format!("{error:#}")));
            }
        }
    }

    /// Only the metrics need a scan. Health checks are answered at once.
    pub fn serve_scrape(&mut self, daemon: &mut Daemon, scrape: Scrape) {
        match scrape.endpoint {
            Endpoint::Health => scrape.answer(Ok("ok".to_owned())),
            Endpoint::Readiness => scrape.answer(status::readiness(daemon).map(|()| "ok".into())),
            Endpoint::Metrics => self.start(daemon, ScanQuery::Metrics(scrape)),
        }
    }
}
