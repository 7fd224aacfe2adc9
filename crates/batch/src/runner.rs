//! Begins a batch, or goes on with one.

use std::collections::{HashMap, HashSet};
use std::fs::File;

use brig_base::progress::Progress;
use brig_base::{Failure, Notice, Result, ResultExt, files, text};
use brig_sandbox::credentials::Credentials;
use brig_sandbox::{Origin, git_scope, network};
use jiff::Timestamp;

use crate::cluster;
use crate::local;
use crate::proposal::Proposal;
use crate::state::{self, Batch, Entry};
use crate::status::{Observer, Row, State};

/// A batch that no other command runs while this is held.
pub struct Runner<'a, 'c> {
    proposal: &'a Proposal<'c>,
    pub batch: Batch,
    /// Whether the batch was begun earlier, and so keeps the snapshot from that time.
    pub is_resumed: bool,
    _lock: File,
}

impl<'a, 'c> Runner<'a, 'c> {
    /// Refuses what would fail every task, then takes the snapshot if there is none.
    pub fn begin(proposal: &'a Proposal<'c>, progress: &dyn Progress) -> Result<Self> {
        let context = proposal.context;
        let name = &proposal.file.name;
        let resolved = &proposal.resolved;
        proposal.check_approved()?;
        let _lock = state::try_lock(context, name)?.ok_or_else(|| {
            Failure::general(format!("another command is running the batch {name}")).action(
                format!(
                    "`brig batch status {name}` shows it, and `brig batch stop {name}` ends it"
                ),
            )
        })?;
        let earlier = Batch::load(context, name)?;
        earlier.iter().try_for_each(|batch| proposal.check_continues(batch))?;
        let is_resumed = earlier.is_some();
        let mut batch = earlier.unwrap_or(Batch {
            name: name.clone(),
            project: proposal.project(),
            created: Timestamp::now(),
            agent: proposal.session.profile().name.clone(),
            target: proposal.target(),
            cluster: proposal.cluster.clone(),
            tasks: Vec::new(),
            directory: state::directory(context, name)?,
        });
        if !is_resumed {
            batch.forget()?;
        }
        let origin = Origin::new(context, proposal.origin())?;
        batch.tasks = entries(proposal, &batch, &origin)?;
        git_scope::confirm(resolved, &proposal.request, progress)?;
        match &batch.cluster {
            None => {
                resolved.selection.runtime()?.check_usable()?;
                Credentials::open(context, &resolved.vault, &resolved.plan)?.check_deliverable()?;
            }
            Some(place) if !is_resumed => cluster::check(proposal, place)?,
            Some(_) => {}
        }
        if !is_resumed {
            network::prepare_for_batch(context, &resolved.plan, progress)?;
            progress.stage(&format!("taking a snapshot of {}", batch.project.display()));
            let review = brig_runtime::review::snapshot_in(batch.snapshot(), &resolved.plan);
            let review = review.ok_or_else(|| Failure::general("the batch has no project"))?;
            review.save().and_then(|()| review.prepare_base(context)).inspect_err(|_| {
                files::remove_tree(&batch.directory).or_log("remove an unfinished batch");
            })?;
        }
        // A submitted batch keeps its earlier record, so that its tasks come back with the settings that they
        // left with.
        let record = if cluster::is_submitted(&batch)? { batch.origin()? } else { origin.record };
        batch.save(&record)?;
        batch.set_stopped(false)?;
        Ok(Runner { proposal, batch, is_resumed, _lock })
    }

    /// The rows of the tasks that the batch's file lists.
    pub fn rows(&self) -> Result<Vec<Row>> {
        self.listed().map(|entry| self.batch.row(self.proposal.context, entry, false)).collect()
    }

    fn listed(&self) -> impl Iterator<Item = &Entry> {
        self.batch.tasks.iter().take(self.proposal.file.tasks.len())
    }

    fn unfinished(&self) -> Result<Vec<&Entry>> {
        let keep =
            |entry: &'_ Entry| self.batch.is_finished(&entry.task).map(|is_finished| !is_finished);
        self.listed()
            .filter_map(|entry| keep(entry).map(|is_kept| is_kept.then_some(entry)).transpose())
            .collect()
    }

    /// Runs the unfinished tasks on this machine, up to `jobs` at a time.
    pub fn run_here(&self, jobs: usize, observer: Observer<'_>) -> Result<()> {
        local::run(self.proposal.context, &self.batch, self.unfinished()?, jobs, observer)
    }

    /// Follows what is on the cluster already, and then submits the tasks that were not.
    pub fn run_on_cluster(&self, progress: &dyn Progress, observer: Observer<'_>) -> Result<()> {
        let proposal = self.proposal;
        let batch = &self.batch;
        let mut followed =
            HashSet::<_>::from_iter(cluster::import_kept(proposal.context, batch, observer)?);
        followed.extend(cluster::resume(proposal, batch, progress, observer)?);
        let mut rest = self.unfinished()?;
        rest.retain(|entry| !followed.contains(&entry.task.name));
        if rest.is_empty() || batch.is_stopped() || cluster::is_submitted(batch)? {
            return Ok(());
        }
        cluster::run(proposal, batch, &rest, progress, observer)
    }
}

/// The batch's tasks: those of its file, and then the earlier ones that have a record or may be on a cluster.
fn entries(proposal: &Proposal<'_>, batch: &Batch, origin: &Origin<'_>) -> Result<Vec<Entry>> {
    let context = proposal.context;
    let is_submitted = cluster::is_submitted(batch)?;
    let mut earlier =
        HashMap::<_, _>::from_iter(batch.tasks.iter().map(|entry| (&entry.task.name, entry)));
    // A task that has begun keeps its earlier definition, since its result will come from that.
    let has_begun = |entry: &Entry| {
        batch.archive(&entry.task).exists()
            || batch.row(context, entry, false).is_ok_and(|row| {
                row.agent.is_some()
                    || row.state.is_active()
                    || is_submitted && row.state != State::Error
            })
    };
    let mut entries = Vec::new();
    for task in &proposal.file.tasks {
        let old = earlier.remove(&task.name);
        if let Some(old) = old.filter(|old| has_begun(old)) {
            if old.task != *task {
                let notice =
                    Notice::new(format!("the task {} has changed since it began", task.name));
                context.warn(notice.action("to run it as it is now, give it another name"));
            }
            entries.push(old.clone());
            continue;
        }
        let session = origin.session(&batch.label(task))?;
        let entry = Entry::new(task, &session);
        if batch.session_record(context, &entry)?.is_none()
            && let Some(why) = origin.obstacle(&session)?
        {
            let text = format!("the task {} would be {}, which {why}", task.name, entry.reference);
            return Err(Failure::general(text).action("give the batch or the task another name"));
        }
        entries.push(entry);
    }
    for entry in batch.tasks.iter().filter(|entry| earlier.contains_key(&entry.task.name)) {
        entries.extend(
            (is_submitted || batch.task_record(&entry.task)?.is_some()).then(|| entry.clone()),
        );
    }
    if let count @ 1.. = entries.len() - proposal.file.tasks.len() {
        let name = &batch.name;
        let tasks = text::counted(count, "earlier task");
        let notice = Notice::new(format!("the batch {name} also has {tasks}, not in this file"));
        context.warn(notice.action("for a new batch on a new snapshot, give it another name"));
    }
    Ok(entries)
}
