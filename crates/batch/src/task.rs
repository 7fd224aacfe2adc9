//! Runs one task in a sandbox of this machine, from wherever it was left.
//!
//! The agent and the check are held commands, so they go on when brig is killed.

use std::ffi::OsString;
use std::fs::File;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use brig_base::progress::{Progress, Silent};
use brig_base::{Context, Failure, Notice, Result, ResultExt};
use brig_config::profile::Kind;
use brig_config::settings::Layer;
use brig_plan::request::{CommandOptions, Request};
use brig_plan::session::Session;
use brig_review::patch;
use brig_runtime::exec::Command;
use brig_sandbox::held::BACKGROUND_SIZE;
use brig_sandbox::{Origin, Running, Sandbox, shell};
use brig_state::record::{self, Record};
use brig_state::runs::{CHECK, Outcome, Run};
use jiff::Timestamp;

use crate::state::{Batch, Entry, Finished, Size};
use crate::status::{Observer, Row, Runs, outcome};

/// The guest ends a command at its timeout. If the command still runs this much later, its sandbox is stopped.
const GRACE: Duration = Duration::from_secs(30);

/// One task of a batch, with what is needed to run it.
pub struct TaskRun<'a> {
    pub context: &'a Context,
    pub batch: &'a Batch,
    pub origin: &'a Origin<'a>,
    pub entry: &'a Entry,
    pub observer: Observer<'a>,
}

impl TaskRun<'_> {
    /// Runs the task's agent and its check, and records the result. A failure is also recorded as the task's
    /// error, unless the batch has been stopped.
    #[tracing::instrument(name = "task", level = "debug", skip_all, fields(sandbox = self.entry.sandbox))]
    pub fn run(&self) -> Result<()> {
        let batch = self.batch;
        let task = &self.entry.task;
        let ran = self.session().and_then(|(session, record)| {
            let finished = self.run_commands(&session, record);
            let sandbox = Sandbox::open(self.context, session, &Request::default())?;
            sandbox.stop_unless_in_use(&Silent)?;
            if finished.is_err() && sandbox.check_exists().is_err() {
                sandbox.remove_regardless(&Silent).or_log("remove a session that did not start");
            }
            conclude(self.context, batch, self.entry, finished?)
        });
        if let Some(failure) = ran.as_ref().err().filter(|_| !batch.is_stopped()) {
            let noted = batch.update_task(task, |record| record.error = Some(failure.to_string()));
            noted.unwrap_or_else(|unsaved| {
                [failure, &unsaved].iter().for_each(|each| self.context.warn(each.notice.clone()))
            });
        }
        self.notify(None);
        ran
    }

    fn session(&self) -> Result<(Session, Record)> {
        let batch = self.batch;
        let task = &self.entry.task;
        let session = self.origin.session(&batch.label(task))?;
        let made = batch.session_record(self.context, self.entry)?;
        batch.update_task(task, |record| {
            record.error = None;
            record.after_run.take_if(|_| made.is_none());
        })?;
        self.notify(None);
        let create =
            || self.origin.create_on(&session, &batch.snapshot(), &Silent, |_, _, _| Ok(()));
        made.map_or_else(create, Ok).map(|record| (session, record))
    }

    fn run_commands(&self, session: &Session, mut record: Record) -> Result<Finished> {
        let context = self.context;
        let batch = self.batch;
        let task = &self.entry.task;
        let after_run = batch.task_record(task)?.and_then(|record| record.after_run);
        let runs = Runs::of(context, &session.sandbox, after_run)?;
        let counts = |run: &Run| {
            run.is_alive || matches!(outcome(run), Some(Outcome::Exited(_) | Outcome::TimedOut))
        };
        let (agent, earlier_check) = match runs.agent.filter(counts) {
            Some(agent) => (agent, runs.check.filter(counts)),
            None => {
                // The batch's current memory and processors are used, since the task may have been stopped to
                // give it more.
                record.settings.mem = self.origin.record.settings.mem;
                record.settings.cpus = self.origin.record.settings.cpus;
                let running = self.start(session, &record)?;
                let last = Run::all(context, &session.sandbox)?.last().map_or(0, |run| run.number);
                batch.update_task(task, |record| record.after_run = Some(last))?;
                (
                    running.hold_in_background(
                        self.agent_command(session, &running)?,
                        BACKGROUND_SIZE,
                    )?,
                    None,
                )
            }
        };
        let began = agent.start.began;
        let (agent, mut ran_out_of_memory) = self.wait(session, agent)?;
        let mut check = None;
        if let Some(script) = task.check.as_ref().filter(|_| agent == Outcome::Exited(0)) {
            let command = Command {
                title: Some(CHECK.into()),
                ..Command::new(["/bin/sh", "-ec", "--", script])
            };
            let launch =
                || self.start(session, &record)?.hold_in_background(command, BACKGROUND_SIZE);
            let (outcome, lacked_memory) =
                self.wait(session, earlier_check.map_or_else(launch, Ok)?)?;
            (check, ran_out_of_memory) = (Some(outcome), ran_out_of_memory || lacked_memory);
        }
        let last = Run::all(context, &session.sandbox)?.into_iter().rfind(|run| run.start.is_held);
        let ended = last.and_then(|run| run.end).map_or_else(Timestamp::now, |end| end.ended);
        Ok(Finished {
            began,
            ended,
            agent,
            check,
            ran_out_of_memory,
            lacks_commits: false,
            change: None,
        })
    }

    /// Starts the task's sandbox as its record describes it, whatever the variables say now.
    fn start(&self, session: &Session, record: &Record) -> Result<Running> {
        let timeout = Some(Duration::from_secs(self.entry.task.timeout_seconds));
        let request = Request {
            settings: Layer {
                mem: record.settings.mem,
                cpus: record.settings.cpus,
                ..Layer::default()
            },
            command: CommandOptions { timeout, needs_services: true, ..CommandOptions::default() },
            ..brig_sandbox::recorded_request(record.clone())
        };
        self.check_not_stopped()?;
        let mut running = brig_sandbox::start(self.context, session, &request, self, &|_, _| ())?;
        self.check_not_stopped()?;
        // The task starts at the project's top, from whichever directory the batch is run.
        if let Some(project) = &running.plan.project {
            running.plan.directory = project.guest.clone();
        }
        Ok(running)
    }

    fn check_not_stopped(&self) -> Result<()> {
        if self.batch.is_stopped() {
            Err(Failure::general("the batch has been stopped"))
        } else {
            Ok(())
        }
    }

    fn agent_command(&self, session: &Session, running: &Running) -> Result<Command> {
        let arguments = Vec::from_iter(self.entry.task.args.iter().map(OsString::from));
        match session.profile().kind() {
            Kind::Shell => shell::command(self.context, &arguments),
            _ => Ok(running.agent_command(&arguments)),
        }
    }

    /// Waits for a held run to end. Returns its outcome, and whether the guest ran out of memory.
    fn wait(&self, session: &Session, run: Run) -> Result<(Outcome, bool)> {
        self.notify(None);
        let name = run.start.name.clone();
        let (done, ended) = mpsc::channel();
        thread::Builder::new()
            .spawn(move || done.send(run.wait()).is_ok())
            .or_cannot("wait for the task")?;
        let Ok(ended) =
            ended.recv_timeout(Duration::from_secs(self.entry.task.timeout_seconds) + GRACE)
        else {
            Sandbox::open(self.context, session.clone(), &Request::default())?.stop(&Silent)?;
            return Ok((Outcome::TimedOut, false));
        };
        let end = ended?.end.filter(|end| end.outcome != Outcome::Lost).ok_or_else(|| {
            Failure::general(format!("its sandbox stopped while {name} ran"))
                .action(format!("`brig logs {}` may show why", self.entry.reference))
        })?;
        end.warnings.into_iter().for_each(|notice| self.context.warn(notice));
        match end.outcome {
            Outcome::NotStarted { cause, .. } => Err(Failure::general(cause)),
            outcome => Ok((outcome, end.ran_out_of_memory)),
        }
    }

    fn notify(&self, detail: Option<&str>) {
        if let Some(row) =
            self.batch.row(self.context, self.entry, true).or_log("read a task's state")
        {
            (self.observer)(Row { detail: detail.map(Into::into).or(row.detail), ..row });
        }
    }
}

/// A task asks the user nothing, and reports only the stages that take long, as its row's detail.
impl Progress for TaskRun<'_> {
    fn stage(&self, _: &str) {}
    fn announce(&self, text: &str) {
        self.notify(Some(text));
    }
    fn remark(&self, _: Notice) {}
    fn detail(&self, _: &str) {}
    fn confirm(&self, _: &str) -> Option<bool> {
        None
    }
}

/// Records that the task has finished, once its work is on the disk.
pub fn conclude(context: &Context, batch: &Batch, entry: &Entry, finished: Finished) -> Result<()> {
    let change =
        measure(context, &entry.sandbox).map_err(|failure| context.warn(failure.notice)).ok();
    let top = File::open(record::directory(context, &entry.sandbox));
    top.and_then(|top| brig_versions::directory::sync(&top.into()))
        .or_cannot("write the task's changes")?;
    batch.update_task(&entry.task, |record| {
        (record.error, record.finished) = (None, Some(Finished { change, ..finished }))
    })
}

fn measure(context: &Context, sandbox: &str) -> Result<Size> {
    let Some(review) = brig_runtime::review::stored(context, sandbox)? else {
        return Ok(Size::default());
    };
    let files = review.changes(context, &[])?.files;
    let mut size = Size {
        files: files.len(),
        has_commits: !review.new_refs(context)?.is_empty(),
        ..Size::default()
    };
    for change in &files {
        for patch in patch::of(change).or_cannot(format_args!("read the changes of {sandbox}"))? {
            (size.added, size.removed) = (size.added + patch.added, size.removed + patch.removed);
        }
    }
    Ok(size)
}
