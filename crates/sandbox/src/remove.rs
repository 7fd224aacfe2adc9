//! Removes a sandbox, its record, and the guest home that brig made for it.

use std::path::{Path, PathBuf};

use brig_base::progress::Progress;
use brig_base::{Context, Failure, Result};
use brig_runtime::{Runtime, State};
use brig_state::record::{self, Discarded, Record};
use brig_state::{exposure, go_records};

use crate::inventory::Inventory;
use crate::pending;
use crate::sandbox::{Sandbox, lock};

/// What a removal has just done, or in a dry run would do.
pub enum Step<'a> {
    Removed(&'a str),
    DeletedHome(&'a Path),
    /// `holds` is a project or a named home inside it, if that is why it stays.
    LeftHome {
        home: &'a Path,
        holds: Option<&'a Path>,
    },
    LeftProject(&'a Path),
}

/// How to remove, and whom to tell.
pub struct Removal<'a> {
    pub is_dry_run: bool,
    pub progress: &'a dyn Progress,
    pub on_step: &'a dyn Fn(Step<'_>) -> Result<()>,
}

impl Sandbox<'_> {
    /// Refuses while a review has changes pending.
    #[tracing::instrument(level = "debug", skip_all)]
    pub fn remove(&self, removal: &Removal<'_>) -> Result<()> {
        let (context, runtime, sandbox, is_dry_run) =
            (self.context, self.runtime()?, self.name(), removal.is_dry_run);
        let _lock = (!is_dry_run).then(|| lock(context, sandbox, removal.progress)).transpose()?;
        // A command that held the lock may have changed the record.
        let record = self.session.record(context).unwrap_or_else(|_| self.record.clone());
        let check = || pending::check_none(context, sandbox, &self.reference);
        check()?;
        if runtime.state(sandbox)? != State::Absent {
            // Checked again once nothing can add to the changes.
            (!is_dry_run).then(|| runtime.stop(sandbox).and_then(|()| check())).transpose()?;
            return removal.run(context, runtime, sandbox, record.as_ref());
        }
        let failure = Failure::not_found(format!("no sandbox for {}", self.reference));
        let Some(record) = record else {
            return Err(failure.action("`brig ls` lists the sandboxes"));
        };
        if !is_dry_run {
            delete(context, runtime, sandbox, Some(&record))?;
        }
        let forgot = if is_dry_run { "would forget" } else { "forgot" };
        let failure = failure.note(format!("{forgot} the session {}", self.session.reference()));
        Err(match deletable_home(context, &record).filter(|home| home.exists()) {
            Some(home) => failure.note(format!(
                "its guest home {} stays until the next run, which deletes it",
                home.display()
            )),
            None => failure,
        })
    }
}

impl Inventory<'_> {
    /// Removes every sandbox, pending changes and all. Returns what failed, the listing included.
    pub fn remove_all(&self, context: &Context, removal: &Removal<'_>) -> Vec<Failure> {
        let mut failures = self.failures.clone();
        for entry in &self.entries {
            let removed = entry.selection.iter().try_for_each(|selection| {
                let _lock = lock(context, &entry.sandbox, removal.progress)?;
                let newest =
                    Record::load(context, &entry.sandbox).ok().flatten().or(entry.record.clone());
                removal.run(context, selection.runtime()?, &entry.sandbox, newest.as_ref())
            });
            failures.extend(removed.err().filter(|failure| !failures.contains(failure)));
        }
        if !removal.is_dry_run {
            self.forget_missing(context);
            failures.extend(
                self.answered
                    .iter()
                    .filter_map(|selection| selection.runtime().ok()?.prune().err()),
            );
        }
        failures
    }

    /// Ends the session of each sandbox that was removed behind brig's back.
    pub fn forget_missing(&self, context: &Context) {
        for entry in &self.missing {
            let (runtime, sandbox) = (
                entry.selection.as_ref().and_then(|selection| selection.runtime().ok()),
                &entry.sandbox,
            );
            if let Some(runtime) = runtime.filter(|runtime| runtime.was_removed(sandbox))
                && let Some(_lock) = record::try_lock(context, sandbox)
                && runtime.was_removed(sandbox)
                && runtime.state(sandbox) == Ok(State::Absent)
                && let Err(failure) = delete(context, runtime, sandbox, entry.record.as_ref())
            {
                context.warn(failure.notice);
            }
        }
    }
}

impl Removal<'_> {
    fn run(
        &self,
        context: &Context,
        runtime: &dyn Runtime,
        sandbox: &str,
        record: Option<&Record>,
    ) -> Result<()> {
        if !self.is_dry_run {
            self.progress.stage(&format!("removing {sandbox}"));
            delete(context, runtime, sandbox, record)?;
        }
        (self.on_step)(Step::Removed(sandbox))?;
        let Some(record) = record else { return Ok(()) };
        if let Some(home) = record.made_home(context) {
            match record.mount_inside(context, home) {
                Some(inside) => (self.on_step)(Step::LeftHome { home, holds: Some(&inside) })?,
                None => self.delete_home(context, home)?,
            }
        }
        if record.home.is_absolute() && record.made_home(context) != Some(&record.home) {
            (self.on_step)(Step::LeftHome { home: &record.home, holds: None })?;
        }
        record.project.iter().try_for_each(|project| (self.on_step)(Step::LeftProject(project)))
    }

    fn delete_home(&self, context: &Context, home: &Path) -> Result<()> {
        if !self.is_dry_run {
            self.progress.stage(&format!("deleting the guest home {}", home.display()));
            Discarded::of(context, home).sweep(home)?;
        }
        (self.on_step)(Step::DeletedHome(home))
    }
}

/// Ends the sandbox and its session. The home is marked for deletion last, so a failure keeps it.
fn delete(
    context: &Context,
    runtime: &dyn Runtime,
    sandbox: &str,
    record: Option<&Record>,
) -> Result<()> {
    // Its network may be there even where the sandbox is not.
    runtime.stop(sandbox)?;
    runtime.remove(sandbox)?;
    exposure::end(context, sandbox, record);
    go_records::forget(context, sandbox)?;
    record::forget(context, sandbox)?;
    record
        .and_then(|record| deletable_home(context, record))
        .map_or(Ok(()), |home| Discarded::of(context, home).mark())
}

fn deletable_home<'a>(context: &Context, record: &'a Record) -> Option<&'a PathBuf> {
    record.made_home(context).filter(|home| record.mount_inside(context, home).is_none())
}
