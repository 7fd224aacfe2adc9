//! Finishes what a killed command has left undone, and deletes what has expired.

use std::fs::File;
use std::time::Duration;

use brig_base::{Context, Result, ResultExt};
use brig_state::project::Project;
use brig_state::record;
use brig_state::removed::{self, Removed};

use crate::{history, origin, protected, remove};

const SWEEP_PERIOD: Duration = Duration::from_secs(24 * 3600);

/// Finishes each `rm`, and rolls back each `fork`, whose command was killed.
pub fn finish_interrupted(context: &Context) {
    for sandbox in removed::under_way(context).into_iter().chain(origin::under_way(context)) {
        if let Some(_lock) = record::try_lock(context, &sandbox) {
            finish_for(context, &sandbox).unwrap_or_else(|failure| context.warn(failure.notice));
        }
    }
}

/// Finishes an interrupted `rm` of this sandbox, and rolls back an interrupted `fork` to it. The caller holds
/// the sandbox's lock.
pub(crate) fn finish_for(context: &Context, sandbox: &str) -> Result<()> {
    remove::finish(context, sandbox).and_then(|()| origin::take_back(context, sandbox))
}

/// Deletes the removed sandboxes and set-aside changes that have expired and, once a day, the old steps of
/// every project.
pub fn sweep(context: &Context) {
    protected::sweep(context);
    let sweep = || {
        for removed in Removed::all(context)?.iter().filter(|removed| removed.is_expired()) {
            record::try_lock(context, &removed.record.sandbox)
                .map_or(Ok(()), |_lock| removed.delete())?;
        }
        let stamp = context.dirs.state.join("swept");
        let age = stamp.metadata().ok().and_then(|stamp| stamp.modified().ok()?.elapsed().ok());
        let projects = if age.is_some_and(|age| age < SWEEP_PERIOD) {
            Vec::new()
        } else {
            Project::all(context)
        };
        if !projects.is_empty() {
            File::create(&stamp).or_log("note the sweep");
        }
        projects.iter().try_for_each(|project| sweep_project(context, project))
    };
    sweep().or_log("delete what is past its time");
}

fn sweep_project(context: &Context, project: &Project) -> Result<()> {
    history::prune(context, project)?;
    if project.is_at(&project.path) || !history::open(context, project)?.steps()?.is_empty() {
        return Ok(());
    }
    let mut records = record::readable(context)
        .into_iter()
        .chain(Removed::all(context)?.into_iter().map(|removed| removed.record));
    if records.any(|record| record.project_id.as_ref() == Some(&project.id)) {
        Ok(())
    } else {
        project.forget(context)
    }
}
