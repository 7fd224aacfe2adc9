//! Shows the steps of a project's history, and takes them back.

mod prepared;

use std::fs::File;
use std::path::{Path, PathBuf};

use brig_base::progress::Progress;
use brig_base::text::counted;
use brig_base::{Context, Failure, Notice, Result, ResultExt, files};
use brig_review::change::Changes;
use brig_review::history::{History, Step};
use brig_review::undo::{Options, Selection, Summary, Undo};
use brig_state::project::{self, Project};
use brig_state::record::{self, Record};
use brig_versions::history::recorder::Instruction;

pub(crate) use self::prepared::plan;
pub use self::prepared::{MadeUndo, PreparedUndo, shortfall};
use crate::review::relative_to;
use crate::runtimes::RuntimeSelection;
use crate::sandbox::Sandbox;
use crate::{history, projects};

/// A project's history, as a ref sees it: `.` sees all of it, and any other ref its own sandbox's steps.
pub struct ProjectHistory<'a> {
    context: &'a Context,
    project: Project,
    pub(crate) history: History,
    /// The name of the ref's sandbox. `None` for `.` in a project that has no session.
    pub sandbox: Option<String>,
    /// Whether the ref is `.`, and so sees the steps of all the project's sandboxes.
    is_whole: bool,
    /// The ref as the user gave it, for messages.
    pub reference: String,
}

/// Which steps to take back or show.
#[derive(Clone, Copy, Default)]
pub struct StepSelection {
    pub span: Span,
    /// Whether the steps of `brig cp` and SSH sessions count too.
    pub with_users: bool,
}

/// How far back in the history to go.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Span {
    /// The default span: the last step for `undo`, and the last run for `diff`.
    #[default]
    Last,
    /// This many of the newest steps.
    Steps(usize),
    /// The newest run, with all that its sandbox has done since.
    Run,
}

/// What some steps have changed, less what has been taken back since.
#[derive(Default)]
pub struct Shown {
    pub changes: Changes,
    /// Whether the steps also changed git's own files.
    pub changes_git: bool,
    /// Whether the steps had changes, all of which have been taken back.
    pub is_taken_back: bool,
}

impl Sandbox {
    /// Opens the history that this sandbox's ref sees. The sandbox may have been removed.
    pub fn project_history(&self) -> Result<Option<ProjectHistory<'_>>> {
        let project = match &self.record {
            Some(record) => projects::of_record(&self.context, record)?,
            None => self
                .session
                .project
                .as_ref()
                .and_then(|root| Project::find(&Project::all(&self.context), root).cloned()),
        };
        match project {
            Some(project) => {
                ProjectHistory::open(&self.context, project, Some(self.name()), &self.reference)
                    .map(Some)
            }
            None if self.record.is_none() => {
                ProjectHistory::of_removed(&self.context, self.name(), &self.reference)
            }
            None => Ok(None),
        }
    }
}

impl<'a> ProjectHistory<'a> {
    /// Opens the history of the nearest project around the current directory. This serves the ref `.` where
    /// there is no session.
    pub fn here(context: &'a Context) -> Result<Option<ProjectHistory<'a>>> {
        let all = Project::all(context);
        let project = context.cwd.ancestors().find_map(|directory| Project::find(&all, directory));
        project.map(|project| ProjectHistory::open(context, project.clone(), None, ".")).transpose()
    }

    /// Opens the history of the project in which a removed sandbox last changed something.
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
        records_of(self.context, &self.project)
            .iter()
            .any(|record| record.settings.review == Some(true))
    }

    /// Passes an instruction to the recorder of each of the project's sandboxes. A failure is only logged, so
    /// that the history can still be read if a sandbox has hung.
    fn instruct_all(&self, instruction: Instruction) {
        for record in records_of(self.context, &self.project) {
            let instruct = |selection: RuntimeSelection| {
                history::instruct(selection.runtime()?, &record.sandbox, instruction)
            };
            RuntimeSelection::make(self.context, None, Some(&record))
                .and_then(instruct)
                .or_log("complete the history");
        }
    }

    /// The steps that the ref sees, the oldest first. Steps that only changed what is pending in another
    /// sandbox are left out.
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

    fn select(&self, wanted: StepSelection, paths: &[PathBuf]) -> Result<Selection> {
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

    /// Returns what the `wanted` steps have changed at `paths`, or anywhere if there is no path.
    pub fn diff(&self, paths: &[impl AsRef<Path>], wanted: StepSelection) -> Result<Shown> {
        let context = self.context;
        let history = &self.history;
        let paths = relative_to(self.project(), paths)?;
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
}

fn records_of(context: &Context, project: &Project) -> Vec<Record> {
    let mut records = record::readable(context);
    records.retain(|record| {
        record.project_id.as_ref() == Some(&project.id) && record.runtime == "builtin"
    });
    records
}
