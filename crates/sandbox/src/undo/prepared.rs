//! Prepares an undo, so that the user can be asked, and carries it out.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use brig_base::progress::Progress;
use brig_base::{Context, Failure, Notice, Result, ResultExt};
use brig_review::Review;
use brig_review::change::{self, Changes};
use brig_review::history::{History, Kind, Step};
use brig_review::undo::{ObjectKeeper, Options, Selection, Undo};
use brig_state::checkpoint::{self, Checkpoint};
use brig_state::record::Record;
use brig_versions::history::recorder::Instruction;

use super::{ProjectHistory, Span, StepSelection};
use crate::checkpoint::BEFORE_RESTORE;
use crate::dependencies;
use crate::review::relative_to;
use crate::runtimes::RuntimeSelection;
use crate::sandbox::lock;

/// An undo that has no conflict. The history and the sandbox are locked until it has ended.
pub struct PreparedUndo<'a> {
    source: &'a ProjectHistory<'a>,
    /// The sandbox under whose name the undo will be recorded as a step.
    pub sandbox: String,
    review: Option<Review>,
    paths: Vec<PathBuf>,
    /// The steps that the undo takes back, the oldest first.
    pub steps: Vec<Step>,
    /// An earlier undo that was cut short. If there is one, this undo only finishes it.
    pub unfinished: Option<Step>,
    /// The plan for taking the steps back.
    pub undo: Undo,
    /// What the undo will change, to show the user.
    pub changes: Changes,
    locks: [File; 2],
}

/// An undo whose changes have been made. Until it is closed, another `undo` would only finish this one.
pub struct MadeUndo {
    step: Step,
    /// The files that the undo left as they are, because they were changed while it ran.
    pub skipped: Vec<PathBuf>,
    _locks: [File; 2],
}

impl ProjectHistory<'_> {
    fn nothing_to_undo(&self, wanted: StepSelection, paths: &[PathBuf]) -> Result<Failure> {
        let mut failure = Failure::general(format!("{} has nothing to undo", self.reference));
        if !paths.is_empty() {
            failure = failure.note("at these paths, which are relative to the project");
        }
        if !wanted.with_users
            && !Selection::last_steps(self.steps(true)?, 1, paths)?.counted.is_empty()
        {
            failure = failure.action("--mine also takes back what came by `brig cp` or SSH");
        } else if self.history.steps()?.len() > self.steps(true)?.len() && !self.is_whole {
            failure = failure
                .action("`brig undo .` in the project takes back the steps of its other sandboxes");
        }
        Ok(failure)
    }

    fn review_of(&self, sandbox: &str) -> Result<Option<Review>> {
        Ok(brig_runtime::review::stored_of_any_kind(self.context, sandbox)?
            .filter(|review| review.project == self.project.path))
    }

    /// The sandbox whose review the steps have changed or, if there is none, the sandbox of the newest step.
    fn sandbox_of(&self, steps: &[Step]) -> Result<Option<String>> {
        let mut reviewed = Vec::from_iter(
            steps.iter().filter(|step| step.changes_review()).map(|step| &step.sandbox),
        );
        reviewed.retain(|sandbox| self.review_of(sandbox).is_ok_and(|review| review.is_some()));
        reviewed.dedup();
        if reviewed.len() > 1 {
            let failure =
                Failure::general("these steps have changed what is pending in several sandboxes");
            return Err(failure.action("take them back one sandbox at a time, by its ref"));
        }
        Ok(reviewed.pop().or(steps.last().map(|step| &step.sandbox)).cloned())
    }

    /// Fails if a checkpoint was restored under review after the newest of `steps`. Such a restore is not a
    /// step, so a user who meant to undo it would take back something older.
    fn check_not_restored_since(&self, steps: &[Step]) -> Result<()> {
        let Some(sandbox) = &self.sandbox else { return Ok(()) };
        let began = steps.last().map_or(0, |step| step.number);
        let is_newer = |saved: &Checkpoint| {
            saved.review
                && saved.name.starts_with(BEFORE_RESTORE)
                && saved.created as u64 * 1000 > began
        };
        let reference = &self.reference;
        let saved = checkpoint::list(self.context, sandbox)?;
        saved.into_iter().rfind(is_newer).map_or(Ok(()), |Checkpoint { name, .. }| {
            let action = format!("`brig checkpoint restore {reference} {name}` takes that back, and --steps 1 what came before");
            Err(Failure::general(format!("{reference} was last changed by a restore")).action(action))
        })
    }

    /// Works out how to take back the steps that changed something at `paths`, so that the caller can
    /// show it and ask. Fails on a conflict.
    pub fn prepare_undo(
        &self,
        paths: &[impl AsRef<Path>],
        wanted: StepSelection,
        force: bool,
        progress: &dyn Progress,
    ) -> Result<PreparedUndo<'_>> {
        let context = self.context;
        let history = &self.history;
        let history_lock = self.lock(progress)?;
        // What a running agent does from here on is not taken back, and comes after this step.
        self.instruct_all(Instruction::EndSteps);
        let paths = relative_to(self.project(), paths)?;
        let unfinished = history.unfinished()?;
        let selection =
            if unfinished.is_some() { Selection::default() } else { self.select(wanted, &paths)? };
        if unfinished.is_none() && wanted.span == Span::Last {
            self.check_not_restored_since(&selection.counted)?;
        }
        let Some(sandbox) = unfinished.as_ref().map_or_else(
            || self.sandbox_of(&selection.counted),
            |step| Ok(Some(step.sandbox.clone())),
        )?
        else {
            return Err(self.nothing_to_undo(wanted, &paths)?);
        };
        let locks = [history_lock, lock(context, &sandbox, progress)?];
        let reference = Record::load(context, &sandbox)?
            .map_or(self.reference.clone(), |record| record.reference().to_string());
        checkpoint::check_not_restoring(context, &sandbox, &reference)?;
        let review = self.review_of(&sandbox)?;
        let undo = plan(
            context,
            history,
            review.as_ref(),
            &selection.steps,
            Options { paths: &paths, force },
            "undone",
        )?;
        let changes = undo.changes(context, history, &paths, false)?;
        Ok(PreparedUndo {
            source: self,
            sandbox,
            review,
            paths,
            steps: selection.counted,
            unfinished,
            undo,
            changes,
            locks,
        })
    }
}

/// Plans the undo of `steps`. Fails on a conflict, and warns of the files that it will leave as they are.
/// `done` is the verb for the conflict's message, such as "undone".
pub(crate) fn plan(
    context: &Context,
    history: &History,
    review: Option<&Review>,
    steps: &[Step],
    options: Options<'_>,
    done: &str,
) -> Result<Undo> {
    let undo = Undo::plan(context, history, review, steps, options)?;
    undo.refuse_conflicts(done)?;
    let left = change::names(undo.left().map(PathBuf::as_path));
    if !left.is_empty() {
        let notice = left.iter().fold(
            Notice::new("these stay as they are, since you have changed them too"),
            Notice::note,
        );
        context.warn(match undo.left().any(|path| path.ends_with("index")) {
            true => notice
                .action("`git status` shows what is still staged, and `git reset` unstages it"),
            false => notice,
        });
    }
    Ok(undo)
}

/// Returns a failure that lists what an undo of `steps` cannot take back, or `None` if it can take back all.
pub fn shortfall(undo: &Undo, steps: &[Step]) -> Option<Failure> {
    let parts = [
        (
            "no copy is kept of these, since output and the guest's own versions give way when room is short:",
            change::names(undo.lost().map(PathBuf::as_path)),
        ),
        (
            "these stay as they are, since git no longer has what they pointed to:",
            change::names(undo.without_objects().map(PathBuf::as_path)),
        ),
        (
            "these go back only as far as an edit of yours; `brig undo --force` with one more step then goes past it:",
            change::names(undo.halted().map(PathBuf::as_path)),
        ),
        (
            "an older brig did not record all that these steps changed:",
            Vec::from_iter(
                steps.iter().filter(|step| !step.is_complete()).map(|step| step.kind.to_string()),
            ),
        ),
    ];
    let lines = parts
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .flat_map(|(heading, names)| [heading.to_owned()].into_iter().chain(names));
    let failure = lines.fold(Failure::general("not all of it can be taken back"), Failure::note);
    (!failure.notice.hints.is_empty()).then_some(failure)
}

impl PreparedUndo<'_> {
    /// Records the undo as a step of its own, and makes its changes.
    pub fn run(self) -> Result<MadeUndo> {
        let PreparedUndo {
            source,
            sandbox,
            review,
            paths,
            steps,
            unfinished,
            undo,
            changes,
            locks,
        } = self;
        let context = source.context;
        let history = &source.history;
        drop(changes);
        source.instruct_all(Instruction::EndSteps);
        let step = unfinished.map_or_else(|| undo.record(history, &sandbox, Kind::Undo), Ok)?;
        let skipped = step.finish(context, history, review.as_ref())?;
        source.instruct_all(Instruction::EndSteps);
        let of_guest = steps.iter().filter(|step| Kind::RECORDED.contains(&step.kind));
        let began =
            of_guest.map(|step| SystemTime::UNIX_EPOCH + Duration::from_micros(step.number)).min();
        let record = Record::load(context, &sandbox).ok().flatten().filter(|_| paths.is_empty());
        if let Some((record, began)) = record.zip(began) {
            let restore = || {
                dependencies::restore_removed(
                    context,
                    RuntimeSelection::make(context, None, Some(&record))?.runtime()?,
                    &record,
                    began,
                )
            };
            restore().unwrap_or_else(|failure| context.warn(failure.notice));
        }
        if let Some(review) = review {
            // The guest must see the files that come back, and the protected ones that went with them.
            let removals = if began.is_some() && review.is_protected_only {
                review.removals(&paths)?
            } else {
                Vec::new()
            };
            let selection =
                RuntimeSelection::make(context, None, Record::load(context, &sandbox)?.as_ref())?;
            selection
                .runtime()?
                .reviews()
                .map_or(Ok(()), |reviews| reviews.discard(&sandbox, &review, &removals))?;
        }
        ObjectKeeper::from(&sandbox, step.number).keep(context, history).or_log("save commits");
        Ok(MadeUndo { step, skipped, _locks: locks })
    }
}

impl MadeUndo {
    /// Marks the undo as finished. Call this last, when the user has been told the result: if brig is killed
    /// before then, the next `undo` finishes this one and takes back nothing more.
    pub fn close(self) -> Result<()> {
        self.step.mark_finished()
    }
}
