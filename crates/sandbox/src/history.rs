//! Has each run recorded in the sandbox's history, and keeps that within its limits.

use std::path::{Path, PathBuf};

use brig_base::text::{counted, size};
use brig_base::{Context, Failure, Notice, Result};
use brig_plan::Plan;
use brig_review::change;
use brig_review::history::{History, Kind, MAX_BYTES, Step};
use brig_runtime::Runtime;
use brig_runtime::review::history_directory;
use brig_state::runs::Run;
use brig_state::{checkpoint, record};
use brig_versions::recorder::RUN_BYTES;

use crate::attached;

/// The history of the plan's project, unless that is under review.
pub(crate) fn of_plan(context: &Context, plan: &Plan) -> Result<Option<History>> {
    let git_directory = plan.git_directory.as_ref().map(|git| &*git.mount.host);
    let project = plan.project.as_ref().filter(|_| !plan.review);
    project
        .map(|project| {
            History::open(history_directory(context, &plan.sandbox), &project.host, git_directory)
        })
        .transpose()
}

/// Begins the record of a run. A command that starts beside another is part of that one's run. The
/// caller holds the lock.
pub(crate) fn begin_run(context: &Context, runtime: &dyn Runtime, plan: &Plan) {
    let begin = || {
        let is_wanted = plan.record.project_root.is_some()
            || plan.command.background
            || Run::is_any_held(context, &plan.sandbox)
            || checkpoint::needed_from(context, &plan.sandbox)?.is_some();
        if runtime.reviews().is_none()
            || !is_wanted && History::load(history_directory(context, &plan.sandbox))?.is_none()
        {
            return Ok(());
        }
        let Some(mut history) = of_plan(context, plan)? else { return Ok(()) };
        let steps = history.steps()?;
        match steps.last() {
            _ if !is_wanted && steps.iter().all(|step| step.kind != Kind::Run) => Ok(()),
            _ if !is_wanted => history.clear(),
            Some(last) if last.kind == Kind::Run && attached::is_any(context, &plan.sandbox) => {
                Ok(())
            }
            _ => history.begin_run().map(drop),
        }
    };
    if let Err(Failure { notice, .. }) = begin() {
        context.warn(
            Notice::new("`brig undo` may not be able to take back this run").note(notice.text),
        );
    }
}

/// Completes the record when a command has ended, and says what it lacks.
pub(crate) fn end_run(context: &Context, runtime: &dyn Runtime, sandbox: &str) -> Result<()> {
    let Some((reviews, history)) =
        runtime.reviews().zip(History::load(history_directory(context, sandbox))?)
    else {
        return Ok(());
    };
    let Some(run) = history.steps()?.pop().filter(|step| step.kind == Kind::Run) else {
        return Ok(());
    };
    reviews.flush_history(sandbox)?;
    warn_of_gaps(context, &run, run.summary(&[])?.lost.iter().map(PathBuf::as_path));
    // Whoever has the lock can do that later.
    record::try_lock(context, sandbox).map_or(Ok(()), |_lock| prune(context, sandbox))
}

pub(crate) fn warn_of_gaps<'a>(
    context: &Context,
    step: &Step,
    lost: impl Iterator<Item = &'a Path>,
) {
    let limit = format!(
        "a run keeps {} of small files and as much of large ones, if the disk has room",
        size(RUN_BYTES)
    );
    let named = change::names(lost);
    if !named.is_empty() {
        let notice = Notice::new("no copy was kept of these, so they cannot be undone");
        context.warn(named.iter().fold(notice, Notice::note).note(&limit).essential());
    }
    if !step.is_complete() {
        context.warn(
            Notice::new("some of the run's changes were not recorded, and cannot be undone")
                .note(limit)
                .essential(),
        );
    }
}

/// The caller holds the lock.
pub(crate) fn prune(context: &Context, sandbox: &str) -> Result<()> {
    let Some(mut history) = History::load(history_directory(context, sandbox))? else {
        return Ok(());
    };
    let dropped = history.prune(checkpoint::needed_from(context, sandbox)?.unwrap_or(u64::MAX))?;
    if !dropped.is_empty() {
        let text = format!(
            "the oldest {} can no longer be undone: the history keeps {}",
            counted(dropped.len(), "step"),
            size(MAX_BYTES)
        );
        context.warn(Notice::new(text));
    }
    Ok(())
}
