//! Shows the steps of a project's history, and takes them back.

use std::fs::File;
use std::path::{Path, PathBuf};

use brig_base::progress::Progress;
use brig_base::text::counted;
use brig_base::{Context, Failure, Notice, Result, ResultExt, files};
use brig_review::Review;
use brig_review::change::{self, Changes};
use brig_review::history::{History, Kind, Step};
use brig_review::undo::{ObjectKeeper, Options, Selection, Summary, Undo};
use brig_state::checkpoint::{self, Checkpoint};
use brig_state::project::{self, Project};
use brig_state::record::{self, Record};
use brig_versions::history::recorder::Instruction;

use crate::checkpoint::BEFORE_RESTORE;
use crate::review::relative_to;
use crate::runtimes::RuntimeSelection;
use crate::sandbox::{Sandbox, lock};
use crate::{history, projects};

/// A project's history, as a ref sees it: `.` sees all of it, and any other ref its own sandbox's steps.
pub struct ProjectHistory<'a> {
    context: &'a Context,
    project: Project,
    pub(crate) history: History,
    /// The ref's sandbox. Absent for `.` in a project that has no session.
    pub sandbox: Option<String>,
    is_whole: bool,
    /// As the user gave it.
    pub reference: String,
}

/// Which steps to take back or show.
#[derive(Clone, Copy, Default)]
pub struct Wanted {
    pub span: Span,
    /// The steps of `brig cp` and SSH sessions count too.
    pub with_users: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Span {
    /// One step for `undo`, and one run for `diff`.
    #[default]
    Last,
    Steps(usize),
    Run,
}

/// What some steps have changed, less what has been taken back since.
pub struct Shown {
    pub changes: Changes,
    pub changes_git: bool,
    /// They had changes, and none of those is left.
    pub is_taken_back: bool,
}

/// An undo that has no conflict. The history and the sandbox are locked until it has ended.
pub struct PreparedUndo<'a> {
    source: &'a ProjectHistory<'a>,
    /// The sandbox whose step it will be.
    pub sandbox: String,
    review: Option<Review>,
    /// What it takes back, the oldest first.
    pub steps: Vec<Step>,
    /// An undo that was cut short. This one only finishes that.
    pub unfinished: Option<Step>,
    pub undo: Undo,
    pub changes: Changes,
    locks: [File; 2],
}

/// An undo whose changes have been made. Until it is closed, another would only finish it.
pub struct MadeUndo {
    step: Step,
    /// The files that were changed while it ran, and stay as they are.
    pub skipped: Vec<PathBuf>,
    _locks: [File; 2],
}

impl Sandbox<'_> {
    /// The history that its ref sees. The sandbox may have been removed.
    pub fn project_history(&self) -> Result<Option<ProjectHistory<'_>>> {
        let project = match &self.record {
            Some(record) => projects::of_record(self.context, record)?,
            None => self
                .session
                .project
                .as_ref()
                .and_then(|root| Project::find(&Project::all(self.context), root).cloned()),
        };
        match project {
            Some(project) => {
                ProjectHistory::open(self.context, project, Some(self.name()), &self.reference)
                    .map(Some)
            }
            None if self.record.is_none() => {
                ProjectHistory::of_removed(self.context, self.name(), &self.reference)
            }
            None => Ok(None),
        }
    }
}

impl<'a> ProjectHistory<'a> {
    /// That of the nearest project around the current directory, for `.` where there is no session.
    pub fn here(context: &'a Context) -> Result<Option<ProjectHistory<'a>>> {
        let all = Project::all(context);
        let project = context.cwd.ancestors().find_map(|directory| Project::find(&all, directory));
        project.map(|project| ProjectHistory::open(context, project.clone(), None, ".")).transpose()
    }

    /// That of the project in which a sandbox that is gone last changed something.
    pub fn of_removed(
        context: &'a Context,
        sandbox: &str,
        reference: &str,
    ) -> Result<Option<ProjectHistory<'a>>> {
        let mut newest = None;
        for project in Project::all(context) {
            let last = history::open(context, &project)?
                .steps()?
                .into_iter()
                .rfind(|step| step.sandbox == sandbox);
            if let Some(last) =
                last.filter(|last| newest.as_ref().is_none_or(|(number, _)| last.number > *number))
            {
                newest = Some((last.number, project));
            }
        }
        newest
            .map(|(_, project)| ProjectHistory::open(context, project, Some(sandbox), reference))
            .transpose()
    }

    fn open(
        context: &'a Context,
        project: Project,
        sandbox: Option<&str>,
        reference: &str,
    ) -> Result<ProjectHistory<'a>> {
        for record in records_of(context, &project) {
            let selection = RuntimeSelection::make(context, None, Some(&record))?;
            if let (Ok(runtime), Some(_lock)) =
                (selection.runtime(), record::try_lock(context, &record.sandbox))
            {
                history::migrate(context, runtime, &record)?;
            }
        }
        if project.path.is_dir() && !project.is_at(&project.path) {
            let text = format!(
                "{} is another directory than the one that these steps changed",
                project.path.display()
            );
            context.warn(
                Notice::new(text).action("if the project has moved, run this there").essential(),
            );
        }
        let source = ProjectHistory {
            context,
            history: history::open(context, &project)?,
            project,
            sandbox: sandbox.map(Into::into),
            is_whole: reference == ".",
            reference: reference.into(),
        };
        source.instruct_all(Instruction::Flush);
        Ok(source)
    }

    pub fn project(&self) -> &Path {
        &self.project.path
    }

    /// Whether any of the project's sandboxes is under review.
    pub fn has_reviews(&self) -> bool {
        records_of(self.context, &self.project).iter().any(|record| record.review == Some(true))
    }

    /// What has been recorded can be read even if a sandbox has hung.
    fn instruct_all(&self, instruction: Instruction) {
        for record in records_of(self.context, &self.project) {
            let instruct = |selection: RuntimeSelection<'_>| {
                history::instruct(selection.runtime()?, &record.sandbox, instruction)
            };
            RuntimeSelection::make(self.context, None, Some(&record))
                .and_then(instruct)
                .or_log("complete the history");
        }
    }

    /// The steps that the ref sees, the oldest first. What is only pending in another sandbox is none of them.
    fn steps(&self, with_users: bool) -> Result<Vec<Step>> {
        let mut steps = self.history.steps()?;
        steps.retain(|step| {
            Some(&step.sandbox) == self.sandbox.as_ref() || self.is_whole && step.changes_project()
        });
        steps.retain(|step| with_users || !step.kind.is_users());
        Ok(steps)
    }

    /// The steps that can be taken back, the newest first.
    pub fn list(&self) -> Result<Vec<(Step, Summary)>> {
        let with_summary =
            |step: Step| step.summary().map(|summary| Some((step, summary?))).transpose();
        self.steps(true)?.into_iter().rev().filter_map(with_summary).collect()
    }

    /// The room that the whole project's history takes.
    pub fn size(&self) -> Result<u64> {
        self.history.size()
    }

    /// Deletes the whole project's history, and returns how many steps it had.
    pub fn forget(&mut self, progress: &dyn Progress) -> Result<usize> {
        let _lock = self.lock(progress)?;
        self.instruct_all(Instruction::EndRun);
        if self.history.unfinished()?.is_some() {
            let failure = Failure::general(
                "an undo was cut short, and some files may be only in the history",
            );
            return Err(failure.action(format!("first finish it: brig undo {}", self.reference)));
        }
        let steps = self.history.steps()?;
        self.history.delete(&steps).map(|()| steps.len())
    }

    fn lock(&self, progress: &dyn Progress) -> Result<File> {
        let path = project::directory(self.context, &self.project.id).join("lock");
        files::lock(&path, || progress.stage("waiting for another undo in this project"))
    }

    fn select(&self, wanted: Wanted, paths: &[PathBuf]) -> Result<Selection> {
        let steps = self.steps(wanted.with_users)?;
        let selection = match wanted.span {
            Span::Last => Selection::last_steps(steps, 1, paths)?,
            Span::Steps(count) => Selection::last_steps(steps, count, paths)?,
            Span::Run => Selection::since_last_run(steps, paths)?,
        };
        match wanted.span {
            Span::Steps(count) if (1..count).contains(&selection.counted.len()) => {
                let text = format!(
                    "{} keeps only {}",
                    self.reference,
                    counted(selection.counted.len(), "step")
                );
                Err(Failure::general(text)
                    .action(format!("`brig undo {} --list` shows them", self.reference)))
            }
            _ => Ok(selection),
        }
    }

    pub fn diff(&self, paths: &[impl AsRef<Path>], wanted: Wanted) -> Result<Shown> {
        let (context, history, paths) =
            (self.context, &self.history, relative_to(self.project(), paths)?);
        let steps = match wanted.span {
            Span::Last | Span::Run if !wanted.with_users => {
                history.last_run_to_show(context, &self.steps(false)?, &paths)?
            }
            _ => self.select(wanted, &paths)?.steps,
        };
        let undo =
            Undo::plan(context, history, None, &steps, Options { paths: &paths, force: false })?;
        let changes = undo.changes(context, history, &paths, true)?;
        let is_taken_back = paths.is_empty()
            && !steps.is_empty()
            && undo.is_empty()
            && changes.files.is_empty()
            && undo.lost().next().is_none();
        Ok(Shown { changes, changes_git: undo.changes_git(), is_taken_back })
    }

    fn nothing_to_undo(&self, wanted: Wanted, paths: &[PathBuf]) -> Result<Failure> {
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
        Ok(brig_runtime::review::stored(self.context, sandbox)?
            .filter(|review| review.project == self.project.path))
    }

    /// The sandbox whose review the steps have changed, else that of the newest.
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

    /// Under review a restore is no step, so the user who means it would take back something older.
    fn check_not_restored_since(&self, steps: &[Step]) -> Result<()> {
        let Some(sandbox) = &self.sandbox else { return Ok(()) };
        let began = steps.last().map_or(0, |step| step.number);
        let is_newer = |saved: &Checkpoint| {
            saved.review
                && saved.name.starts_with(BEFORE_RESTORE)
                && saved.created as u64 * 1000 > began
        };
        let (reference, saved) = (&self.reference, checkpoint::list(self.context, sandbox)?);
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
        wanted: Wanted,
        force: bool,
        progress: &dyn Progress,
    ) -> Result<PreparedUndo<'_>> {
        let (context, history, history_lock) = (self.context, &self.history, self.lock(progress)?);
        // What a running agent does from here on is not taken back, and comes after this step.
        self.instruct_all(Instruction::EndSteps);
        let (paths, unfinished) = (relative_to(self.project(), paths)?, history.unfinished()?);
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
            steps: selection.counted,
            unfinished,
            undo,
            changes,
            locks,
        })
    }
}

fn records_of(context: &Context, project: &Project) -> Vec<Record> {
    let mut records = record::readable(context);
    records.retain(|record| {
        record.project_id.as_ref() == Some(&project.id) && record.runtime == "builtin"
    });
    records
}

/// Fails on a conflict, and warns of what it will leave.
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

/// What an undo of `steps` cannot do. Nothing if it can do all.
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
    (!failure.notice.details.is_empty()).then_some(failure)
}

impl PreparedUndo<'_> {
    pub fn run(self) -> Result<MadeUndo> {
        let PreparedUndo { source, sandbox, review, unfinished, undo, changes, locks, .. } = self;
        let (context, history) = (source.context, &source.history);
        drop(changes);
        source.instruct_all(Instruction::EndSteps);
        let step = unfinished.map_or_else(|| undo.record(history, &sandbox, Kind::Undo), Ok)?;
        let skipped = step.finish(context, history, review.as_ref())?;
        source.instruct_all(Instruction::EndSteps);
        if let Some(review) = review {
            let selection =
                RuntimeSelection::make(context, None, Record::load(context, &sandbox)?.as_ref())?;
            selection
                .runtime()?
                .reviews()
                .map_or(Ok(()), |reviews| reviews.discard(&sandbox, &review, &[]))?;
        }
        ObjectKeeper::from(&sandbox, step.number).keep(context, history).or_log("save commits");
        Ok(MadeUndo { step, skipped, _locks: locks })
    }
}

impl MadeUndo {
    /// Call it last, when the user has been told. Until then, a kill and another `undo` reverse nothing.
    pub fn close(self) -> Result<()> {
        self.step.mark_finished()
    }
}
