//! Where each task stands.

use brig_base::{Context, Result, words};
use brig_state::runs::{CHECK, Outcome, Run};
use jiff::Timestamp;

use crate::state::{Batch, Entry, Size};

words!(State {
    Waiting = "waiting",
    Starting = "starting",
    Running = "running",
    Checking = "checking",
    Collecting = "collecting",
    Passed = "passed",
    Failed = "failed",
    TimedOut = "timed-out",
    Interrupted = "interrupted",
    Stopped = "stopped",
    Error = "error",
});

/// A function that is called with a task's row each time that it changes, from any thread.
pub type Observer<'a> = &'a (dyn Fn(Row) + Sync);

/// Where one task stands, as a line of `brig batch status`.
#[derive(Clone, PartialEq)]
pub struct Row {
    /// The task's name.
    pub task: String,
    /// The ref of the task's session.
    pub reference: String,
    pub state: State,
    /// How the agent ended, if it has.
    pub agent: Option<Outcome>,
    /// How the check ended, if it has.
    pub check: Option<Outcome>,
    pub began: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// How much the finished task has changed.
    pub change: Option<Size>,
    /// What the task waits for, or what went wrong.
    pub detail: Option<String>,
}

impl State {
    /// Whether the task has a result. A finished task is never run again.
    pub fn is_finished(self) -> bool {
        matches!(self, State::Passed | State::Failed | State::TimedOut)
    }

    /// Whether the task is under way.
    pub fn is_active(self) -> bool {
        matches!(self, State::Starting | State::Running | State::Checking | State::Collecting)
    }
}

/// A task's runs: the agent's, and the newest check of what that did.
#[derive(Default)]
pub(crate) struct Runs {
    pub agent: Option<Run>,
    pub check: Option<Run>,
}

impl Runs {
    /// Finds the task's runs among the sandbox's held runs after the number `after_run`.
    pub fn of(context: &Context, sandbox: &str, after_run: Option<u64>) -> Result<Runs> {
        let Some(after) = after_run else { return Ok(Runs::default()) };
        let held = Run::all(context, sandbox)?
            .into_iter()
            .filter(|run| run.number > after && run.start.is_held);
        let (checks, others): (Vec<_>, Vec<_>) = held.partition(|run| run.start.name == CHECK);
        Ok(Runs { agent: others.into_iter().next(), check: checks.into_iter().last() })
    }
}

/// How a run ended. `None` for a run that goes on, or that was cut off.
pub(crate) fn outcome(run: &Run) -> Option<Outcome> {
    run.end.as_ref().map(|end| end.outcome.clone()).filter(|outcome| *outcome != Outcome::Lost)
}

impl Batch {
    /// Returns each task's row, from this machine's records alone. No cluster is asked.
    pub fn rows(&self, context: &Context) -> Result<Vec<Row>> {
        let is_run = self.is_in_use(context);
        self.tasks.iter().map(|entry| self.row(context, entry, is_run)).collect()
    }

    /// Returns one task's row. `is_run` says whether a `batch run` is at work; if none is, a task that has
    /// begun and has no running command counts as interrupted.
    pub(crate) fn row(&self, context: &Context, entry: &Entry, is_run: bool) -> Result<Row> {
        let idle = |state: State| if self.is_stopped() { State::Stopped } else { state };
        let row = Row {
            task: entry.task.name.clone(),
            reference: entry.reference.clone(),
            state: idle(State::Waiting),
            agent: None,
            check: None,
            began: None,
            ended: None,
            change: None,
            detail: None,
        };
        let Some(record) = self.task_record(&entry.task)? else { return Ok(row) };
        if let Some(finished) = record.finished {
            let outcomes = || finished.check.iter().chain([&finished.agent]);
            let state = match outcomes().find(|outcome| **outcome != Outcome::Exited(0)) {
                None => State::Passed,
                Some(Outcome::TimedOut) => State::TimedOut,
                Some(_) => State::Failed,
            };
            let remarks = [
                (
                    self.session_record(context, entry).is_ok_and(|found| found.is_none()),
                    "its session has been removed",
                ),
                (finished.ran_out_of_memory, "it ran out of memory"),
                (
                    finished.lacks_commits,
                    "its commits in an inner repository did not come back; their files did",
                ),
            ];
            return Ok(Row {
                state,
                agent: Some(finished.agent),
                check: finished.check,
                began: Some(finished.began),
                ended: Some(finished.ended),
                change: finished.change,
                detail: remarks
                    .iter()
                    .find(|(holds, _)| *holds)
                    .map(|(_, remark)| (*remark).into()),
                ..row
            });
        } else if record.error.is_some() {
            return Ok(Row { state: State::Error, detail: record.error, ..row });
        } else if self.cluster.is_some() {
            return Ok(row);
        }
        let Runs { agent, check } = Runs::of(context, &entry.sandbox, record.after_run)?;
        let is_alive = |run: &Option<Run>| run.as_ref().is_some_and(|run| run.is_alive);
        let state = match agent.as_ref().and_then(outcome) {
            _ if is_alive(&agent) => State::Running,
            _ if is_alive(&check) => State::Checking,
            _ if !is_run => idle(State::Interrupted),
            Some(_) => idle(State::Running),
            None => idle(State::Starting),
        };
        let began = agent
            .as_ref()
            .map(|run| run.start.began)
            .filter(|_| matches!(state, State::Running | State::Checking));
        Ok(Row { state, began, agent: agent.as_ref().and_then(outcome), ..row })
    }
}
