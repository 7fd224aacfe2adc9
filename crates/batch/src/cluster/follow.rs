//! Tells how a submission's tasks stand, and collects the result of each that has ended.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use brig_base::progress::Progress;
use brig_base::{Context, Failure, Notice, Result, files, text};
use brig_sandbox::Origin;

use super::layout::ROLE;
use super::result;
use super::submission::Submission;
use super::view::{JobStatus, View};
use super::watch::{Change, Source};
use crate::state::{Batch, Entry};
use crate::status::{Observer, Row, State};

const RETRY: Duration = Duration::from_secs(10);
/// After this many failed downloads, the others wait for the next try.
const MAX_FAILURES: usize = 3;
/// How long to wait after a Job fails. The pod's reason for failing arrives on another watch, and may come later.
const SETTLE: Duration = Duration::from_secs(1);

/// Reports the state of a submission's tasks to an observer, and collects their results.
pub struct Follower<'a> {
    context: &'a Context,
    batch: &'a Batch,
    source: &'a Source,
    is_complete: bool,
    /// What collected results are made into sessions with. `None` for a command that does not hold the
    /// batch's lock, and so only looks.
    origin: Option<Origin<'a>>,
    observer: Observer<'a>,
    /// The tasks that have no result or error yet, by their Jobs' names.
    open: HashMap<String, &'a Entry>,
    /// Those of the open tasks that have ended, each with the reason why it could not be collected.
    uncollected: HashMap<String, String>,
    /// The failures of the downloads since the last check of all tasks.
    failures: Vec<String>,
}

impl<'a> Follower<'a> {
    /// Makes a follower of the submission's open tasks. Only a caller that holds the batch's lock may set `collects`.
    pub fn new(
        context: &'a Context,
        batch: &'a Batch,
        (submission, source): (&Submission, &'a Source),
        collects: bool,
        observer: Observer<'a>,
    ) -> Result<Follower<'a>> {
        let open = submission
            .open_entries(batch)?
            .into_iter()
            .map(|entry| (source.names.task(&entry.task.name), entry))
            .collect();
        let origin = collects.then(|| Origin::new(context, batch.origin()?)).transpose()?;
        let is_complete = submission.is_complete;
        let uncollected = HashMap::new();
        Ok(Follower {
            context,
            batch,
            source,
            is_complete,
            origin,
            observer,
            open,
            uncollected,
            failures: Vec::new(),
        })
    }

    /// Watches the cluster and collects results until every task has ended, or the batch is stopped.
    pub fn follow(&mut self, progress: &dyn Progress) -> Result<()> {
        let mut watch = self.source.watch()?;
        let store = self.source.names.store();
        let mut due = None;
        progress.stage("");
        self.check_all(&watch.view)?;
        while !self.open.is_empty() && !self.batch.is_stopped() {
            match watch.next(Duration::from_millis(200)) {
                Change::Job(job) if matches!(watch.view.status(&job), JobStatus::Failed(_)) => {
                    due = due.into_iter().chain([Instant::now() + SETTLE]).min();
                }
                Change::Job(job) if job != store => self.check(&watch.view, &job)?,
                Change::Job(_) | Change::Everything => self.check_all(&watch.view)?,
                Change::Lost(failure) => {
                    self.context.warn(failure.notice.note("the tasks go on, and brig keeps trying"))
                }
                Change::Nothing => {}
            }
            if due.take_if(|due| *due <= Instant::now()).is_some() {
                self.check_all(&watch.view)?;
            } else if !self.uncollected.is_empty() {
                due.get_or_insert(Instant::now() + RETRY);
            }
        }
        self.release_if_done()
    }

    /// Reports the state of every open task, and collects those that have ended.
    pub fn check_all(&mut self, view: &View) -> Result<()> {
        self.failures.clear();
        Vec::from_iter(self.open.keys().cloned()).iter().try_for_each(|job| self.check(view, job))
    }

    /// Ends the tasks, and collects whatever they have delivered. It fails if a result would be lost.
    pub fn drain(&mut self) -> Result<()> {
        let view = self.source.look()?;
        let Source { kubectl, names } = self.source;
        self.check_all(&view).and_then(|()| self.check_collected())?;
        let JobStatus::Running { pod, is_ready: true, .. } = view.status(&names.store()) else {
            return Ok(());
        };
        kubectl.delete_jobs(&format!("--selector={}", names.tasks_selector()))?;
        let list =
            kubectl.exec((&pod, &["brig", ROLE, "list"]), "list the results", None, |_, output| {
                Ok(serde_json::from_slice::<Vec<String>>(&files::read_limited(output, 1 << 20)?)?)
            });
        for job in list?.into_iter().flatten().map(|task| names.task(&task)) {
            if let Some(entry) = self.open.remove(&job) {
                let why = self.collect(&view, entry, JobStatus::Complete)?;
                self.uncollected.extend(why.map(|why| (job, why)));
            }
        }
        self.check_collected()
    }

    fn check_collected(&self) -> Result<()> {
        let count = text::counted(self.uncollected.len(), "result");
        let failure = Failure::general(format!(
            "{count} could not be collected, so the batch stays on the cluster"
        ));
        self.uncollected.values().next().map_or(Ok(()), |why| Err(failure.note(why)))
    }

    /// Deletes the batch from the cluster once no task is open, so that its credentials stay no longer than needed.
    pub fn release_if_done(&self) -> Result<()> {
        if self.open.is_empty() && self.origin.is_some() {
            Submission::release(self.batch, self.source)
        } else {
            Ok(())
        }
    }

    fn check(&mut self, view: &View, job: &str) -> Result<()> {
        let Some(entry) = self.open.get(job).copied() else { return Ok(()) };
        let (state, detail, began) = match view.status(job) {
            JobStatus::Absent if !self.is_complete => {
                let why = why_away(view.status(&self.source.names.store()));
                (State::Waiting, Some(why.unwrap_or("it has not been submitted".into())), None)
            }
            JobStatus::Waiting(why) => (State::Waiting, why, None),
            JobStatus::Starting(why) => (State::Starting, why, None),
            JobStatus::Running { since, .. } => (State::Running, None, since),
            ended => match self.collect(view, entry, ended)? {
                Some(why) => (
                    State::Collecting,
                    self.uncollected.entry(job.into()).insert_entry(why).get().clone().into(),
                    None,
                ),
                None => {
                    self.open.remove(job);
                    self.uncollected.remove(job);
                    return self.batch.row(self.context, entry, false).map(self.observer);
                }
            },
        };
        (self.observer)(Row {
            state,
            detail,
            began,
            ..self.batch.row(self.context, entry, false)?
        });
        Ok(())
    }

    /// Records the result or the error of a task that has ended. If that must wait, returns the reason.
    fn collect(&mut self, view: &View, entry: &Entry, ended: JobStatus) -> Result<Option<String>> {
        let Some(origin) = &self.origin else {
            return Ok(Some("another command is collecting it".into()));
        };
        let import = || result::import(self.context, self.batch, origin, entry).map(|()| None);
        if self.batch.archive(&entry.task).exists() {
            return import();
        } else if let Some(why) = self.failures.get(MAX_FAILURES - 1) {
            return Ok(Some(why.clone()));
        }
        let error = match view.status(&self.source.names.store()) {
            // The store is asked even if the Job failed, since its pod may have delivered a result first.
            JobStatus::Running { pod, is_ready: true, .. } => {
                match (result::download(self.batch, entry, &self.source.kubectl, &pod), ended) {
                    (Ok(true), _) => return import(),
                    (Ok(false), JobStatus::Failed(why)) => why,
                    (Ok(false), JobStatus::Absent) => "its Job was deleted".into(),
                    (Ok(false), _) => "its Job ended with no result in the store".into(),
                    (Err(failure), _) => {
                        self.failures.push(failure.to_string());
                        return Ok(self.failures.last().cloned());
                    }
                }
            }
            JobStatus::Absent | JobStatus::Complete | JobStatus::Failed(_) => {
                let notice = Notice::new(format!(
                    "the batch {} has expired on the cluster, or was deleted there",
                    self.batch.name
                ));
                self.context.warn(notice.action("BRIG_KUBE_KEEP says how long it is kept"));
                "the store went before its result was collected".into()
            }
            away => return Ok(Some(why_away(away).unwrap_or("the store is starting".into()))),
        };
        self.batch.update_task(&entry.task, |record| record.error = Some(error)).map(|()| None)
    }
}

fn why_away(store: JobStatus) -> Option<String> {
    let (JobStatus::Waiting(why) | JobStatus::Starting(why)) = store else { return None };
    why.map(|why| format!("the store is not running: {why}"))
}
