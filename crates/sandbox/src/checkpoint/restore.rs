//! Restores a checkpoint. A marker file keeps the sandbox from starting until the restore is done, so the
//! only way on from a restore that was cut short is to restore again.

use std::fs::{self, File};

use brig_base::progress::Progress;
use brig_base::{Failure, Result, ResultExt, files};
use brig_plan::Plan;
use brig_review::change::Changes;
use brig_review::history::{History, Kind};
use brig_review::undo::{ObjectKeeper, Options, Undo};
use brig_runtime::State;
use brig_state::checkpoint::{Checkpoint, restore_marker};
use brig_state::record::{self, Record};
use brig_versions::history::recorder::Instruction;

use super::{BEFORE_RESTORE, HOME, copy};
use crate::resolve::recorded_request;
use crate::sandbox::Sandbox;
use crate::{attached, history};

/// A restore that has no conflict. The sandbox is locked until this is dropped.
pub struct PreparedRestore<'a> {
    sandbox: &'a Sandbox,
    plan: Plan,
    checkpoint: Checkpoint,
    force: bool,
    /// What the restore will change in the project itself. This is empty under review.
    pub changes: Changes,
    /// Whether commands are attached to the sandbox. The restore will end them.
    pub is_in_use: bool,
    lock: File,
}

impl Sandbox {
    /// Works out what a restore would do, so that the caller can show it and ask. Fails on a conflict.
    pub fn prepare_restore(
        &self,
        name: &str,
        force: bool,
        progress: &dyn Progress,
    ) -> Result<PreparedRestore<'_>> {
        let context = &self.context;
        let lock = self.lock(progress)?;
        let plan = self.copyable_plan()?;
        let checkpoint = self.checkpoints()?.into_iter().find(|checkpoint| checkpoint.name == name);
        let checkpoint = checkpoint.ok_or_else(|| self.no_checkpoint(name))?;
        if (&checkpoint.project, checkpoint.review)
            != (&plan.record.project, plan.settings.review && plan.project.is_some())
        {
            let project = checkpoint
                .project
                .as_ref()
                .map_or("--no-project".into(), |project| project.display().to_string());
            let review = if checkpoint.review { "--review" } else { "--no-review" };
            return Err(Failure::general(format!(
                "the checkpoint {name} is of another project, or of one that differs in --review"
            ))
            .action(format!("first run: brig run -d {review} {} {project}", self.reference)));
        }
        if plan.project.is_some()
            && !plan.settings.review
            && (checkpoint.step.is_none() || !plan.is_recorded())
        {
            self.warn_of_no_history("the project does not go back whole");
        }
        let is_in_use = attached::is_any(context, self.name());
        let mut prepared = PreparedRestore {
            sandbox: self,
            plan,
            checkpoint,
            force,
            changes: Changes::default(),
            is_in_use,
            lock,
        };
        if let Some(history) = prepared.history()? {
            if let Some(step) = history.unfinished()? {
                let review = brig_runtime::review::stored_of_any_kind(context, &step.sandbox)?;
                step.finish(context, &history, review.as_ref())
                    .and_then(|_| step.mark_finished())?;
            }
            prepared.changes =
                prepared.plan_project(&history)?.changes(context, &history, &[], false)?;
        }
        Ok(prepared)
    }
}

impl PreparedRestore<'_> {
    /// The project's history, if the checkpoint has a position in it. Fails if the steps since have been deleted.
    fn history(&self) -> Result<Option<History>> {
        let Some(first) = self.checkpoint.step else { return Ok(None) };
        let sandbox = self.sandbox;
        let record = &self.plan.record;
        history::instruct(sandbox.runtime()?, sandbox.name(), Instruction::Flush)
            .or_log("complete the history");
        let history =
            history::of_record(&sandbox.context, record)?.filter(|history| history.dropped < first);
        let history = history.ok_or_else(|| {
            Failure::general(format!(
                "the project's state at {} is no longer kept",
                self.checkpoint.name
            ))
            .note("the history has been deleted since")
        });
        history.map(Some)
    }

    /// Plans the undo of this sandbox's steps since the checkpoint.
    fn plan_project(&self, history: &History) -> Result<Undo> {
        let mut steps = history.steps()?;
        steps.retain(|step| {
            step.sandbox == self.sandbox.name() && Some(step.number) >= self.checkpoint.step
        });
        crate::undo::plan(
            &self.sandbox.context,
            history,
            None,
            &steps,
            Options { paths: &[], force: self.force },
            "restored",
        )
    }

    /// Carries out the restore, and starts the sandbox again if it was running. It first saves the present
    /// state as another checkpoint, which it passes to `on_saved`.
    #[tracing::instrument(name = "restore", level = "debug", skip_all)]
    pub fn run(
        self,
        progress: &dyn Progress,
        on_saved: &mut dyn FnMut(Checkpoint) -> Result<()>,
    ) -> Result<()> {
        let sandbox = self.sandbox;
        let plan = &self.plan;
        let checkpoint = &self.checkpoint;
        let context = &sandbox.context;
        let runtime = sandbox.runtime()?;
        let name = sandbox.name();
        let was_running = sandbox.state()? == State::Running;
        let marker = restore_marker(context, name);
        progress.stage(&format!("stopping {name}"));
        runtime.stop(name)?;
        // The undo is planned again, since the guest may have changed more while the user was being asked.
        let history = self.history()?;
        let undo = history.as_ref().map(|history| self.plan_project(history)).transpose()?;
        let shortfall = undo.as_ref().and_then(|undo| crate::undo::shortfall(undo, &[]));
        if !marker.exists() {
            on_saved(sandbox.save_checkpoint(
                plan,
                sandbox.numbered(BEFORE_RESTORE)?,
                progress,
            )?)?;
        }
        files::replace(&marker, checkpoint.name.as_bytes(), 0o600)?;

        progress.stage(&format!("restoring {name}"));
        let record = Record {
            settings: brig_config::settings::Layer {
                image: checkpoint.image.clone(),
                ..plan.record.settings.clone()
            },
            image_without_agent: checkpoint.image_without_agent.clone(),
            ..plan.record.clone()
        };
        let restore = || {
            if let Some((history, undo)) =
                history.as_ref().zip(undo).filter(|(_, undo)| !undo.is_empty())
            {
                let step = undo.record(history, name, Kind::Restore)?;
                step.finish(context, history, None).and_then(|_| step.mark_finished())?;
                ObjectKeeper::from(name, step.number).keep(context, history).or_log("save commits");
            }
            let top = record::directory(context, name);
            sandbox.replace_state(&checkpoint.directory, &top)?;
            copy::replace_tree(&checkpoint.directory.join(HOME), &plan.home.host, &|_| false)?;
            record.save(context)?;
            copy::finish(&plan.home.host)
                .and_then(|_| fs::remove_file(&marker))
                .or_cannot("finish the restore")
        };
        restore().map_err(|failure| failure.action("mend that, and restore again"))?;
        drop(self.lock);
        was_running
            .then(|| {
                crate::start(
                    context,
                    &sandbox.session,
                    &recorded_request(record),
                    progress,
                    &|_, _| {},
                )
            })
            .transpose()?;
        shortfall.map_or(Ok(()), Err)
    }
}
