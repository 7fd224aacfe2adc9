//! Shows the steps of a sandbox's history, and takes them back.

use std::fs::File;
use std::path::{Path, PathBuf};

use brig_base::progress::Progress;
use brig_base::text::counted;
use brig_base::{Failure, Notice, Result, ResultExt};
use brig_review::Review;
use brig_review::change::{self, Changes};
use brig_review::history::{History, Kind, Step};
use brig_review::undo::{Options, Summary, Undo};
use brig_runtime::review::history_directory;
use brig_state::checkpoint::{self, Checkpoint};

use crate::checkpoint::BEFORE_RESTORE;
use crate::history::{prune, warn_of_gaps};
use crate::review::relative_to;
use crate::sandbox::{Sandbox, lock};

/// What the last run has changed, less what has been taken back since.
pub struct LastRun {
    pub project: PathBuf,
    pub changes: Changes,
    pub changes_git: bool,
    /// It had changes, and none of them is left.
    pub is_taken_back: bool,
}

/// An undo that has no conflict. The sandbox is locked until this is dropped.
pub struct PreparedUndo<'a> {
    sandbox: &'a Sandbox<'a>,
    pub history: History,
    review: Option<Review>,
    /// What it takes back, the oldest first.
    pub steps: Vec<Step>,
    /// An undo that was cut short. This one only finishes that.
    pub unfinished: Option<Step>,
    pub undo: Undo,
    pub changes: Changes,
    _lock: File,
}

impl Sandbox<'_> {
    /// With its newest records complete. Nothing for a sandbox that keeps none.
    pub(crate) fn history(&self) -> Result<Option<History>> {
        let history = History::load(history_directory(self.context, self.name()))?;
        if let (Some(_), Some(reviews)) = (&history, self.runtime()?.reviews()) {
            // What has been recorded can be read even if the sandbox has hung.
            reviews.flush_history(self.name()).or_log("complete the history");
        }
        Ok(history)
    }

    fn required_history(&self) -> Result<History> {
        self.check_exists()?;
        self.history()?.ok_or_else(|| self.nothing_to_undo())
    }

    fn nothing_to_undo(&self) -> Failure {
        let failure = Failure::general(format!("{} has nothing to undo", self.reference));
        match self.record.as_ref().is_some_and(|record| record.project_root.is_some()) {
            true => failure,
            false => failure.note(
                "runs are recorded in a project session, and in a sandbox that has a checkpoint",
            ),
        }
    }

    /// Nothing for a sandbox under review, or one whose runs are not recorded.
    pub fn last_run(&self, paths: &[impl AsRef<Path>]) -> Result<Option<LastRun>> {
        let is_reviewed = brig_runtime::review::stored(self.context, self.name())?.is_some();
        let Some(history) = (if is_reviewed { None } else { self.history()? }) else {
            return Ok(None);
        };
        if history.steps()?.iter().all(|step| step.kind != Kind::Run) {
            return Ok(None);
        }
        let paths = relative_to(&history.project, paths)?;
        let steps = history.last_steps(1, &[], Some(Kind::Run))?;
        let undo = Undo::plan(
            self.context,
            &history,
            None,
            &steps,
            Options { paths: &paths, force: false },
        )?;
        steps.iter().for_each(|step| {
            warn_of_gaps(self.context, step, undo.lost.iter().map(|change| &*change.path))
        });
        let changes = undo.changes(self.context, &history, &paths, true)?;
        let is_taken_back =
            paths.is_empty() && !steps.is_empty() && undo.is_empty() && changes.files.is_empty();
        Ok(Some(LastRun {
            changes,
            changes_git: undo.changes_git(),
            is_taken_back,
            project: history.project,
        }))
    }

    /// The steps that can be taken back, the newest first.
    pub fn steps(&self) -> Result<Vec<(Step, Summary)>> {
        self.check_exists()?;
        let steps = self
            .history()?
            .map_or(Ok(Vec::new()), |history| history.last_steps(usize::MAX, &[], None))?;
        steps
            .into_iter()
            .rev()
            .map(|step| step.summary(&[]).map(|summary| (step, summary)))
            .collect()
    }

    /// Under review a restore is no step, so the user who means it would take back something older.
    fn check_not_restored_since(&self, steps: &[Step]) -> Result<()> {
        let began = steps.last().map_or(0, |step| step.began);
        let is_newer = |saved: &Checkpoint| {
            saved.review && saved.name.starts_with(BEFORE_RESTORE) && saved.created / 1000 > began
        };
        let (reference, saved) = (&self.reference, checkpoint::list(self.context, self.name())?);
        saved.into_iter().rfind(is_newer).map_or(Ok(()), |Checkpoint { name, .. }| {
            let action = format!("`brig checkpoint restore {reference} {name}` takes that back, and --steps 1 what came before");
            Err(Failure::general(format!("{reference} was last changed by a restore")).action(action))
        })
    }

    /// Works out how to take back the last `count` steps that changed something at `paths`, so that
    /// the caller can show it and ask. Fails on a conflict.
    pub fn prepare_undo(
        &self,
        paths: &[impl AsRef<Path>],
        count: Option<usize>,
        force: bool,
        progress: &dyn Progress,
    ) -> Result<PreparedUndo<'_>> {
        let (context, _lock) = (self.context, lock(self.context, self.name(), progress)?);
        checkpoint::check_not_restoring(context, self.name(), &self.reference)?;
        let history = self
            .required_history()
            .or_else(|none| self.check_not_restored_since(&[]).and(Err(none)))?;
        let review = brig_runtime::review::stored(context, self.name())?
            .filter(|review| review.project == history.project);
        let (paths, unfinished) = (relative_to(&history.project, paths)?, history.unfinished()?);
        let steps = if unfinished.is_some() {
            Vec::new()
        } else {
            history.last_steps(count.unwrap_or(1), &paths, None)?
        };
        if review.is_some() && unfinished.is_none() && count.is_none() {
            self.check_not_restored_since(&steps)?;
        }
        if unfinished.is_none() && steps.is_empty() {
            let failure = self.nothing_to_undo();
            return Err(if paths.is_empty() {
                failure
            } else {
                failure.note("at these paths, which are relative to the project")
            });
        } else if unfinished.is_none() && steps.len() < count.unwrap_or(1) {
            return Err(Failure::general(format!(
                "{} keeps only {}",
                self.reference,
                counted(steps.len(), "step")
            ))
            .action(format!("`brig undo {} --list` shows them", self.reference)));
        }
        let undo = self.plan_undo(
            &history,
            review.as_ref(),
            &steps,
            Options { paths: &paths, force },
            "undone",
        )?;
        let changes = undo.changes(context, &history, &paths, false)?;
        Ok(PreparedUndo { sandbox: self, history, review, steps, unfinished, undo, changes, _lock })
    }

    /// Fails on a conflict, and warns of what it will leave.
    pub(crate) fn plan_undo(
        &self,
        history: &History,
        review: Option<&Review>,
        steps: &[Step],
        options: Options<'_>,
        done: &str,
    ) -> Result<Undo> {
        let undo = Undo::plan(self.context, history, review, steps, options)?;
        undo.refuse_conflicts(done)?;
        steps.iter().for_each(|step| {
            warn_of_gaps(self.context, step, undo.lost.iter().map(|change| &*change.path))
        });
        let left = change::names(undo.left.iter().map(PathBuf::as_path));
        if !left.is_empty() {
            let notice = left.iter().fold(
                Notice::new("these stay as they are, since you have changed them too"),
                Notice::note,
            );
            self.context.warn(match undo.left.iter().any(|path| path.ends_with("index")) {
                true => notice
                    .action("`git status` shows what is still staged, and `git reset` unstages it"),
                false => notice,
            });
        }
        Ok(undo)
    }
}

impl PreparedUndo<'_> {
    pub fn run(self) -> Result<()> {
        let PreparedUndo { sandbox, history, review, .. } = &self;
        match &self.unfinished {
            Some(step) => step.finish(sandbox.context, history, review.as_ref())?,
            None => self.undo.run(sandbox.context, history, review.as_ref(), Kind::Undo)?,
        }
        match (review, sandbox.runtime()?.reviews()) {
            (Some(review), Some(reviews)) => reviews.discard(sandbox.name(), review, &[])?,
            // What a running agent does next comes after this step.
            (None, Some(reviews)) => {
                history.begin_run().and_then(|_| reviews.flush_history(sandbox.name()))?
            }
            _ => {}
        }
        prune(sandbox.context, sandbox.name())
    }
}
