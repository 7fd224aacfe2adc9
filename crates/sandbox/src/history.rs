//! Has each run recorded in its project's history, and keeps the history within its limits.

use std::collections::HashSet;
use std::fs::File;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use brig_base::text::{counted, size};
use brig_base::{Context, Failure, Notice, Result, ResultExt};
use brig_plan::Plan;
use brig_review::history::{History, SandboxHistory};
use brig_review::patch::quoted;
use brig_review::undo::ObjectKeeper;
use brig_runtime::{Runtime, State};
use brig_state::checkpoint;
use brig_state::project::{self, Project};
use brig_state::record::{self, Record};
use brig_state::removed::Removed;
use brig_versions::history::recorder::{Cause, Instruction, Refusals};

use crate::{attached, projects};

/// How long a commit that has lost its ref may go unsaved while a command runs.
const SAVE_PERIOD: Duration = Duration::from_secs(2);

pub(crate) fn open(context: &Context, project: &Project) -> Result<History> {
    History::open(project::directory(context, &project.id), &project.path)
}

/// The history of the record's project.
pub(crate) fn of_record(context: &Context, record: &Record) -> Result<Option<History>> {
    projects::of_record(context, record)?.map(|project| open(context, &project)).transpose()
}

/// Moves a history of format version 1, which is in the sandbox's directory, to the sandbox's project. The
/// caller holds the sandbox's lock.
pub(crate) fn migrate(context: &Context, runtime: &dyn Runtime, record: &Record) -> Result<()> {
    let old = SandboxHistory::load(&record::directory(context, &record.sandbox), &record.sandbox)?;
    let Some(old) = old else { return Ok(()) };
    let path = record.project.as_ref().filter(|_| record.moved_from.as_ref() == Some(&old.project));
    let path = path.unwrap_or(&old.project);
    if runtime.state(&record.sandbox)? == State::Running {
        let failure =
            Failure::general(format!("another version of brig started {}", record.sandbox));
        return Err(
            failure.action(format!("run `brig stop {}`, and try again", record.reference()))
        );
    } else if !path.is_dir() {
        return Ok(());
    }
    let mut history = open(context, &Project::register(context, path)?)?;
    for mut saved in checkpoint::list(context, &record.sandbox)? {
        saved.step = saved.step.map(|first| old.renumber(first));
        saved.save_in(&saved.directory)?;
    }
    old.move_to(&mut history)
}

/// Readies the history for a sandbox that is about to boot. The caller holds the lock.
pub(crate) fn prepare_boot(context: &Context, runtime: &dyn Runtime, plan: &Plan) -> Result<()> {
    migrate(context, runtime, &plan.record)?;
    let history = plan
        .git_directory
        .as_ref()
        .map(|_| of_record(context, &plan.record))
        .transpose()?
        .flatten();
    history.map_or(Ok(()), |mut history| {
        history.note_git_directory(plan.git_directory.as_ref().map(|git| &*git.mount.host))
    })
}

/// Passes an instruction to the history's recorder, if the sandbox is running and has one.
pub(crate) fn instruct(
    runtime: &dyn Runtime,
    sandbox: &str,
    instruction: Instruction,
) -> Result<Option<Refusals>> {
    runtime.reviews().map_or(Ok(None), |reviews| reviews.instruct_history(sandbox, instruction))
}

/// Begins a run or, if a command of one is still going on, joins that run. Returns the lock that marks this
/// command as part of it; an SSH session gets none. The caller holds the sandbox's lock.
pub(crate) fn begin_run(
    context: &Context,
    runtime: &dyn Runtime,
    plan: &Plan,
) -> Result<Option<File>> {
    if plan.is_recorded() && runtime.reviews().is_some() {
        instruct(runtime, &plan.sandbox, Instruction::Limit(plan.history_limit()))?;
        if !plan.command.serves_ssh && !attached::is_run_going_on(context, &plan.sandbox) {
            instruct(runtime, &plan.sandbox, Instruction::EndRun)?;
        }
        if of_record(context, &plan.record)?
            .map(|history| history.unfinished())
            .transpose()?
            .flatten()
            .is_some()
        {
            let notice = Notice::new("an undo in this project was cut short");
            context.warn(
                notice
                    .action(format!("`brig undo {}` finishes it", plan.record.reference()))
                    .essential(),
            );
        }
    }
    (!plan.command.serves_ssh).then(|| attached::join_run(context, &plan.sandbox)).transpose()
}

/// Saves the commits that lose their ref while a command runs, and when it has ended.
pub(crate) struct RefWatch(Sender<()>, JoinHandle<()>);

impl RefWatch {
    /// Starts the thread. Returns `None` if the sandbox's changes are not recorded, or the history cannot be read.
    pub fn start(context: &Context, plan: &Plan) -> Option<RefWatch> {
        let history = (plan.is_recorded() && plan.record.runtime == "builtin")
            .then(|| of_record(context, &plan.record).or_log("open the history"))???;
        let mut keeper = ObjectKeeper::new(&history, &plan.sandbox).or_log("read the history")?;
        // A warning now would land in the middle of the agent's screen.
        let context = context.without_warnings();
        let (stop, stopped) = mpsc::channel();
        let watch = move || {
            loop {
                let goes_on = stopped.recv_timeout(SAVE_PERIOD) == Err(RecvTimeoutError::Timeout);
                keeper.keep(&context, &history).or_log("save commits");
                if !goes_on {
                    break;
                }
            }
        };
        Some(RefWatch(stop, thread::spawn(watch)))
    }

    /// Saves the commits a last time, and waits for the thread to end.
    pub fn finish(self) {
        drop(self.0);
        self.1.join().map_err(|_| "it panicked").or_log("save commits");
    }
}

/// Completes the history's records when a command has ended, and prunes the history. Warns of any changes
/// that were refused because they could not be recorded.
pub(crate) fn end_run(context: &Context, runtime: &dyn Runtime, plan: &Plan) -> Result<()> {
    if !plan.is_recorded() || runtime.reviews().is_none() {
        return Ok(());
    }
    if let Some(refusals) = instruct(runtime, &plan.sandbox, Instruction::Report)
        .or_log("complete the history")
        .flatten()
    {
        context.warn(explain(refusals, &plan.record));
    }
    projects::of_record(context, &plan.record)?.map_or(Ok(()), |project| prune(context, &project))
}

fn explain(Refusals { count, path, cause }: Refusals, record: &Record) -> Notice {
    let reference = record.reference();
    let notice = Notice::new(format!(
        "{} failed, since `brig undo` could not have taken it back",
        counted(count, "change")
    ));
    let notice = if path.is_empty() {
        notice
    } else {
        notice.note(format!("the first was of {}", quoted("", path.as_ref())))
    };
    let forget = format!("or give up what can be undone so far: brig undo {reference} --forget");
    let notice = match cause {
        Cause::Limit(limit) => notice
            .note(format!(
                "the history has reached its limit of {}, and holds only copies of your own files",
                size(limit)
            ))
            .action(format!(
                "raise the limit: brig run -d --history {}G {reference}",
                (limit >> 29).max(1) * 2
            ))
            .action(forget),
        Cause::FullDisk => notice
            .note("the disk that holds brig's state is full")
            .action("make room there")
            .action(forget),
        Cause::Other(cause) => notice.note(cause),
    };
    notice.essential()
}

/// Drops the project's steps that have expired, except those that a checkpoint still needs.
pub(crate) fn prune(context: &Context, project: &Project) -> Result<()> {
    let mut history = open(context, project)?;
    let mut needed_from = u64::MAX;
    let mut sandboxes = Vec::new();
    if history.steps()?.first().is_some_and(|oldest| oldest.is_expired()) {
        sandboxes = record::sandboxes(context)?;
        let removed = Removed::all(context)?.into_iter().map(|removed| removed.directory);
        for directory in
            sandboxes.iter().map(|sandbox| record::directory(context, sandbox)).chain(removed)
        {
            let id = Record::load_in(&directory)?.and_then(|record| record.project_id);
            let of_project = checkpoint::list_in(&directory)?.into_iter().filter(|saved| {
                id.as_ref() == Some(&project.id) || saved.project.as_ref() == Some(&project.path)
            });
            needed_from = of_project.filter_map(|saved| saved.step).fold(needed_from, u64::min);
        }
    }
    history.prune(needed_from, &HashSet::from_iter(sandboxes.iter().map(String::as_str)))
}
