//! Answers that wait for a [`Survey`].

use std::{fs, time::Duration};

use anyhow::{Result, bail};
use guard_common::matcher::subject::Subject;
use guard_control::{
    protocol::Reply,
    runs::{EngineName, RunStatus, Runs},
    status::Target,
};
use guard_error::Failure;
use guard_events::model;
use guard_linux::{file, wait};
use guard_policy::{
    explain::Explainer,
    model::{Mode, Policy},
    pseudo_file::PseudoFile,
};
use tokio::time;

use super::{
    serve::Daemon,
    socket::Question,
    status::policy_names,
    survey::{Focus, Survey},
};
use crate::metrics::Scrape;

/// How long an answer waits for running programs to be marked, so that it seldom shows a reload half done.
const ADOPTION_PATIENCE: Duration = Duration::from_secs(1);

pub enum Inquiry {
    Status(Question, Option<Target>),
    Runs(Question),
    Explain(Question, PseudoFile, Option<u32>),
    Metrics(Scrape),
}

/// An inquiry that is ready to be answered.
pub struct Surveyed {
    inquiry: Inquiry,
    /// The survey knows policies by their index in this table.
    generation: u64,
    survey: Result<Survey>,
}

impl Daemon<'_> {
    pub fn inquire(&mut self, inquiry: Inquiry) {
        let focus = match &inquiry {
            Inquiry::Status(question, Some(target)) => {
                Focus::on(target, question.peer.pid, self.reconciler.sources)
            }
            Inquiry::Explain(question, _, Some(pid)) => Ok(Focus::Process {
                pid: *pid,
                asker: question.peer.pid,
            }),
            Inquiry::Runs(question) => Ok(Focus::RunsSeenBy(question.peer.uid)),
            _ => Ok(Focus::Nobody),
        };
        let guard = &mut self.reconciler.kernel;
        let (census, generation) = (guard.census(), guard.generation());
        let adopted = self.adoption.settled();
        self.surveys.spawn(async move {
            let _ = time::timeout(ADOPTION_PATIENCE, adopted).await;
            let survey = wait::off_thread(move || Survey::take(&census?, focus?)).await;
            Surveyed {
                inquiry,
                generation,
                survey,
            }
        });
    }

    pub fn conclude(&mut self, surveyed: Surveyed) {
        let Surveyed {
            inquiry,
            generation,
            survey,
        } = surveyed;
        if generation != self.reconciler.kernel.generation() {
            return self.inquire(inquiry);
        }
        match inquiry {
            Inquiry::Status(question, _) => {
                let status = survey.and_then(|survey| self.status(&survey, question.peer.uid));
                question.answer(status.map(|status| Reply::Status(Box::new(status))));
            }
            Inquiry::Runs(question) => question.answer(survey.map(|it| Reply::Runs(self.runs(it)))),
            Inquiry::Explain(question, file, _) => {
                let subject = survey.map(|it| it.focus.map(|found| found.subject));
                question.answer(subject.and_then(|subject| self.explain(&file, subject)));
            }
            // The other metrics matter most when the guard is too short of something to take a census.
            Inquiry::Metrics(scrape) => {
                let metrics = self.metrics(&survey.unwrap_or_default());
                scrape.answer(metrics.map_err(|error| format!("{error:#}")));
            }
        }
    }

    fn runs(&mut self, survey: Survey) -> Runs {
        let verified = self.upkeep.verify(&mut self.reconciler.kernel);
        let (catalog, registry) = (
            &self.reconciler.in_force().catalog,
            &self.reconciler.sources.registry,
        );
        let runs = survey.runs.into_iter().map(|(oldest, members)| {
            let status = RunStatus {
                out_of_sight: None,
                watcher: None,
                run: model::run_name(oldest.run),
                engine: EngineName::Guard,
                enforced: policy_names(&oldest.subject, true, catalog),
                audited: policy_names(&oldest.subject, false, catalog),
                with_exclusions: Vec::new(),
                task: self.fanout.task_of(oldest.run, members.uid),
                workload: registry.name_of(&oldest.ids),
            };
            (status, members)
        });
        let folder = self.config.policy_paths.iter().find(|path| path.is_dir());
        Runs {
            runs: runs.collect(),
            verified,
            policies: catalog.loaded().map(|(_, it)| it.name.clone()).collect(),
            policy_folder: folder
                .and_then(|it| Some((fs::canonicalize(it).ok()?, file::identity(it)?))),
        }
    }

    /// Under the policies that select `subject`, or else under all of the operator's.
    fn explain(&self, file: &PseudoFile, subject: Option<Subject>) -> Result<Reply> {
        let in_force = self.reconciler.in_force();
        if in_force.policies.is_empty() {
            bail!(Failure::new(
                "guard.inherited",
                "an earlier guard's policies are in force, and this one has only their names",
                "wait until `readguard status` shows every source up, or give --policy",
            ));
        }
        let (indexes, is_paused): (Vec<u32>, _) = match subject {
            Some(subject) if subject.selected.is_empty() => return Ok(Reply::Outcomes(None)),
            Some(subject) => (subject.selected.iter().collect(), false),
            None => (
                in_force.catalog.loaded().map(|(index, _)| index).collect(),
                self.reconciler.kernel.is_paused()?,
            ),
        };
        let in_effect = |index: u32| {
            let mut policy = in_force.policies.get(index as usize)?.clone();
            if is_paused || subject.is_some_and(|it| !it.enforced.contains(index)) {
                policy.mode = Mode::Audit;
            }
            Some(policy)
        };
        let policies: Vec<Policy> = indexes.into_iter().filter_map(in_effect).collect();
        Ok(Reply::Outcomes(Some(
            Explainer::in_force(&policies).outcomes(file),
        )))
    }
}
