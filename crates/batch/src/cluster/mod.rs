//! A batch on Kubernetes: a Job for each task, and one for the store that holds the project and the results.

mod credentials;
mod follow;
mod kubectl;
mod layout;
mod manifests;
mod payload;
pub mod pod;
mod result;
mod settings;
mod submission;
mod view;
mod watch;

use std::collections::HashMap;
use std::sync::Mutex;

use brig_base::progress::Progress;
use brig_base::secret::Secret;
use brig_base::sync::locked;
use brig_base::{Context, Failure, Notice, Result, ResultExt, text};
use brig_sandbox::Origin;
use serde_json::Value;

use self::follow::Follower;
use self::kubectl::Kubectl;
pub use self::layout::ROLE;
use self::layout::SecretData;
use self::manifests::{Manifests, Names};
use self::payload::Payload;
use self::settings::Settings;
use self::submission::Submission;
use crate::proposal::Proposal;
use crate::state::{self, Batch, Entry, Place};
use crate::status::{Observer, Row};

/// Refuses a batch that can go to no cluster, so that nobody is asked to approve it.
pub fn check_plan(proposal: &Proposal<'_>) -> Result<()> {
    let (Some(place), plan) = (&proposal.cluster, &proposal.resolved.plan) else { return Ok(()) };
    place.namespace.iter().try_for_each(|name| kubectl::check_namespace(name))?;
    if plan.target.is_some() && !plan.mounts.is_empty() {
        return Err(Failure::general("a target with mounts cannot go to a cluster")
            .action("give the batch a target that has none"));
    }
    payload::image(plan).map(drop)
}

/// Refuses what would keep a new batch from being submitted.
pub(crate) fn check(proposal: &Proposal<'_>, place: &Place) -> Result<()> {
    Settings::read(proposal.context)?;
    Kubectl::new(proposal.context, place)?;
    credentials::gather(proposal).map(drop)
}

/// Returns the objects that a submission would create. The Secrets are shown without their values.
pub fn manifests(proposal: &Proposal<'_>) -> Result<Vec<Value>> {
    let names = &Names::new(&proposal.file.name, "00000000");
    let settings = &Settings::read(proposal.context)?;
    let mut manifests =
        Manifests { names, settings, limits: proposal.resolved.plan.limits(), owner: None };
    let mut all = vec![manifests.store_job()];
    manifests.owner = Some("00000000-0000-0000-0000-000000000000".into());
    all.extend(manifests.shared(Secret::new(""), &SecretData::new()));
    all.extend(proposal.file.tasks.iter().flat_map(|task| manifests.task(task, Secret::new(""))));
    let namespace = proposal.cluster.as_ref().and_then(|place| place.namespace.clone());
    namespace.into_iter().for_each(|name| {
        all.iter_mut().for_each(|object| object["metadata"]["namespace"] = name.clone().into())
    });
    Ok(all)
}

/// Whether the batch has a submission, and so may have objects on a cluster.
pub(crate) fn is_submitted(batch: &Batch) -> Result<bool> {
    Submission::load(batch).map(|found| found.is_some())
}

/// Tries again to make sessions of the results that have come back. Returns the names of their tasks.
pub(crate) fn import_kept(
    context: &Context,
    batch: &Batch,
    observer: Observer<'_>,
) -> Result<Vec<String>> {
    let origin = Origin::new(context, batch.origin()?)?;
    let mut names = Vec::new();
    for entry in batch.tasks.iter().filter(|entry| batch.archive(&entry.task).exists()) {
        result::import(context, batch, &origin, entry)?;
        observer(batch.row(context, entry, false)?);
        names.push(entry.task.name.clone());
    }
    Ok(names)
}

/// Follows what is on the cluster to its end, and returns the names of the tasks that were still out.
pub(crate) fn resume(
    proposal: &Proposal<'_>,
    batch: &Batch,
    progress: &dyn Progress,
    observer: Observer<'_>,
) -> Result<Vec<String>> {
    let Some(submission) = Submission::load(batch)? else { return Ok(Vec::new()) };
    let names =
        submission.open_entries(batch)?.iter().map(|entry| entry.task.name.clone()).collect();
    let payload = (!submission.is_complete)
        .then(|| Payload::gather(proposal, batch, progress))
        .transpose()?;
    submit_and_follow(proposal.context, batch, submission, payload, progress, observer)
        .map(|()| names)
}

/// Submits the tasks of `entries` to the batch's cluster, and follows them to their end.
pub(crate) fn run(
    proposal: &Proposal<'_>,
    batch: &Batch,
    entries: &[&Entry],
    progress: &dyn Progress,
    observer: Observer<'_>,
) -> Result<()> {
    let Some(place) = &batch.cluster else { return Ok(()) };
    let payload = Payload::gather(proposal, batch, progress)?;
    let submission = Submission::begin(proposal.context, batch, place, entries)?;
    submit_and_follow(proposal.context, batch, submission, Some(payload), progress, observer)
}

fn submit_and_follow(
    context: &Context,
    batch: &Batch,
    mut submission: Submission,
    payload: Option<Payload>,
    progress: &dyn Progress,
    observer: Observer<'_>,
) -> Result<()> {
    let source = submission.source(context, batch)?;
    if let Some(payload) = payload {
        submission.complete(batch, &source, &payload, progress).inspect_err(|_| {
            // If no task has a Job, releasing the batch loses nothing, and lets the next try use the settings
            // as they are then.
            let has_no_task = |view: view::View| {
                submission
                    .tasks
                    .iter()
                    .all(|task| view.status(&source.names.task(task)) == view::JobStatus::Absent)
            };
            if source.look().is_ok_and(has_no_task) {
                Submission::release(batch, &source).or_log("take back a batch that did not start");
            }
        })?;
        if !submission.is_complete {
            return Ok(());
        }
        let count = text::counted(submission.tasks.len(), "task");
        let keep = payload.settings.keep_text;
        let notice =
            Notice::new(format!("submitted {count} to {}", source.kubectl.destination.context));
        context.warn(notice.note(format!(
            "they go on without this machine, and the cluster keeps the batch for {keep}"
        )));
    }
    Follower::new(context, batch, (&submission, &source), true, observer)?.follow(progress)
}

/// Returns each task's row as the cluster has it now. It also collects the results of tasks that have ended,
/// unless another command holds the batch's lock.
pub fn status(context: &Context, batch: &Batch, progress: &dyn Progress) -> Result<Vec<Row>> {
    let lock =
        is_submitted(batch)?.then(|| state::try_lock(context, &batch.name)).transpose()?.flatten();
    let Some(submission) = Submission::load(batch)? else { return batch.rows(context) };
    let seen = Mutex::new(HashMap::new());
    let observer = |row: Row| drop(locked(&seen).insert(row.task.clone(), row));
    progress.stage("asking the cluster");
    let source = submission.source(context, batch)?;
    let mut follower =
        Follower::new(context, batch, (&submission, &source), lock.is_some(), &observer)?;
    follower.check_all(&source.look()?).and_then(|()| follower.release_if_done())?;
    Ok(batch
        .rows(context)?
        .into_iter()
        .map(|row| locked(&seen).remove(&row.task).unwrap_or(row))
        .collect())
}

/// Collects what has ended, and deletes the rest. Unless `is_forced`, it refuses to lose a result.
pub(crate) fn withdraw(
    context: &Context,
    batch: &Batch,
    is_forced: bool,
    progress: &dyn Progress,
) -> Result<()> {
    let Some(submission) = Submission::load(batch)? else { return Ok(()) };
    progress.stage("deleting the batch from the cluster");
    let withdrawn = submission.source(context, batch).and_then(|source| {
        if !is_forced {
            Follower::new(context, batch, (&submission, &source), true, &drop)?.drain()?;
        }
        Submission::release(batch, &source)
    });
    match withdrawn {
        Err(failure) if is_forced => {
            let job = submission.names(batch).store();
            context.warn(
                failure
                    .notice
                    .note(format!(
                        "its Jobs and Secrets stay until it expires, or you delete the Job {job}"
                    ))
                    .essential(),
            );
            Submission::forget(batch)
        }
        other => other.map_err(|failure| {
            failure.action(format!(
                "try again; `brig batch rm {} --force` gives up its results",
                batch.name
            ))
        }),
    }
}
