//! Stops a batch, and removes one.

use std::fs::File;
use std::time::Duration;

use brig_base::progress::Progress;
use brig_base::{Context, Failure, Result};
use brig_config::policy::Attachments;
use brig_config::profile::Catalog;
use brig_plan::request::Request;
use brig_plan::session::Session;
use brig_sandbox::remove::Removal;
use brig_sandbox::{Sandbox, pending};

use crate::cluster;
use crate::state::{self, Batch, Entry};
use crate::status::State;

const MAX_NAMED: usize = 20;

/// Stops the command that runs the batch, and the batch's unfinished tasks. Their sessions stay.
pub fn stop(context: &Context, batch: &Batch, progress: &dyn Progress) -> Result<()> {
    let _lock = stop_here(context, batch, progress)?;
    cluster::withdraw(context, batch, false, progress)
}

/// Removes the batch and its sessions, and returns how many sessions it removed. Unless `is_forced`, it
/// refuses while any session has changes pending.
pub fn remove(
    context: &Context,
    batch: &Batch,
    is_forced: bool,
    progress: &dyn Progress,
) -> Result<usize> {
    let check = || if is_forced { Ok(()) } else { check_none_pending(context, batch) };
    if !is_forced && cluster::is_submitted(batch)? {
        check_none_running(context, batch, progress)?;
    }
    check()?;
    let _lock = stop_here(context, batch, progress)?;
    cluster::withdraw(context, batch, is_forced, progress)?;
    check()?;
    let catalog = Catalog::load_quietly(context);
    let attachments = Attachments::load(context)?;
    let mut count = 0;
    for entry in &batch.tasks {
        if let Some(sandbox) = sandbox(context, &catalog, batch, entry)? {
            progress.stage(&format!("removing {}", entry.reference));
            match is_forced || sandbox.check_exists().is_err() {
                true => sandbox.remove_regardless(progress)?,
                // This removal checks for pending changes again, since someone may be working in the sandbox.
                false => sandbox.remove(&Removal::silent_purge(progress))?,
            }
            count += 1;
        }
        let is_gone = !brig_state::record::directory(context, &entry.sandbox).exists();
        if is_gone
            && batch.task_record(&entry.task)?.is_some()
            && !attachments.list(&batch.agent, Some(&entry.slug)).is_empty()
        {
            Attachments::update(context, &batch.agent, Some(&entry.slug), Vec::clear)?;
        }
    }
    batch.forget().map(|()| count)
}

/// Marks the batch as stopped, and stops its unfinished tasks on this machine. Returns the batch's lock,
/// which the command that runs the batch gives up once its tasks have ended.
fn stop_here(context: &Context, batch: &Batch, progress: &dyn Progress) -> Result<File> {
    progress.stage(&format!("stopping the batch {}", batch.name));
    let catalog = Catalog::load_quietly(context);
    loop {
        let lock = state::try_lock(context, &batch.name)?;
        batch.set_stopped(true)?;
        // The batch is read again, since a `batch run` may have added tasks.
        for entry in &Batch::open(context, &batch.name)?.tasks {
            if !batch.is_finished(&entry.task)? {
                sandbox(context, &catalog, batch, entry)?
                    .map_or(Ok(()), |sandbox| sandbox.stop(progress))?;
            }
        }
        match lock {
            Some(lock) => return Ok(lock),
            None => std::thread::sleep(Duration::from_millis(100)),
        }
    }
}

fn sandbox(
    context: &Context,
    catalog: &Catalog,
    batch: &Batch,
    entry: &Entry,
) -> Result<Option<Sandbox>> {
    let open = |record| {
        Sandbox::open(context, Session::of_record(context, catalog, &record)?, &Request::default())
    };
    batch.session_record(context, entry)?.map(open).transpose()
}

/// Fails if a task is at work on the cluster, since what its pod has changed so far cannot be seen from here.
/// This also collects the results that are waiting.
fn check_none_running(context: &Context, batch: &Batch, progress: &dyn Progress) -> Result<()> {
    let rows = cluster::status(context, batch, progress)?;
    let name = &batch.name;
    if rows.iter().any(|row| matches!(row.state, State::Running | State::Collecting)) {
        let failure = Failure::general(format!(
            "the batch {name} is at work on the cluster, so nothing was removed"
        ));
        return Err(failure.action(format!("`brig batch stop {name}` ends its tasks")));
    }
    Ok(())
}

fn check_none_pending(context: &Context, batch: &Batch) -> Result<()> {
    let mut lines = Vec::new();
    for entry in &batch.tasks {
        let pending = batch
            .session_record(context, entry)?
            .and_then(|_| pending::describe(context, &entry.sandbox))
            .or_else(|| {
                batch
                    .archive(&entry.task)
                    .exists()
                    .then(|| "a result that could not be read".into())
            });
        lines.extend(pending.map(|pending| format!("{}: {pending}", entry.reference)));
    }
    if lines.len() > MAX_NAMED {
        let more = format!("and {} more", lines.len() - MAX_NAMED);
        lines.splice(MAX_NAMED.., [more]);
    } else if lines.is_empty() {
        return Ok(());
    }
    let failure = Failure::general(format!(
        "the batch {} has work pending, so nothing was removed",
        batch.name
    ));
    Err(lines
        .iter()
        .fold(failure, Failure::note)
        .action("`brig apply` what you want of it; --force drops the rest"))
}
