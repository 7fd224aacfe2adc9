//! A recorded run, as `ls`, `wait` and `report` show it.

use std::time::Duration;

use brig_base::json::is_default;
use brig_base::{Failure, Result};
use brig_config::duration;
use brig_state::runs::{Outcome, Run};
use jiff::Timestamp;
use serde::Serialize;

use crate::grammar::{Line, flags};

/// The exit status of a command that reached its `--timeout`.
pub const TIMED_OUT: u8 = 124;

/// A run's record, reduced to what is shown of it.
#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// The run's number, as `--run` takes it.
    pub run: u64,
    pub command: String,
    pub held: bool,
    pub began: Timestamp,
    /// How long the run has lasted. It is absent for a run that was interrupted.
    #[serde(skip_serializing_if = "Option::is_none")]
    seconds: Option<u64>,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit: Option<u8>,
    #[serde(skip_serializing_if = "is_default")]
    out_of_memory: bool,
    /// The command has rung the bell or sent a notification since anyone looked.
    #[serde(skip_serializing_if = "is_default")]
    pub alert: bool,
    /// The digest of the run's plan.
    pub plan: String,
}

impl Summary {
    pub fn of(run: &Run) -> Summary {
        let (state, exit) = match run.end.as_ref().map(|end| &end.outcome) {
            None if run.is_alive => ("running", None),
            None => ("interrupted", None),
            Some(Outcome::Exited(status)) => ("exited", Some(*status)),
            Some(Outcome::NotStarted { status, .. }) => ("not-started", Some(*status)),
            Some(Outcome::TimedOut) => ("timed-out", Some(TIMED_OUT)),
            Some(Outcome::Lost) => ("sandbox-stopped", None),
        };
        let until = run.end.as_ref().map(|end| end.ended).or(run.is_alive.then(Timestamp::now));
        Summary {
            run: run.number,
            command: run.start.name.clone(),
            held: run.start.is_held,
            began: run.start.began,
            seconds: until
                .map(|until| until.duration_since(run.start.began).as_secs().max(0).unsigned_abs()),
            state,
            exit,
            out_of_memory: run.end.as_ref().is_some_and(|end| end.ran_out_of_memory),
            alert: run.has_alert(),
            plan: run.start.plan.clone(),
        }
    }

    /// How long the run has lasted, as text. From an hour on, the seconds are dropped.
    pub fn length(&self) -> String {
        let rounded =
            self.seconds.map(|seconds| if seconds < 3600 { seconds } else { seconds / 60 * 60 });
        rounded.map_or("-".into(), |seconds| duration::format(Duration::from_secs(seconds)))
    }

    /// The run's state in words, such as "exit 1, out of memory".
    pub fn status(&self) -> String {
        let status = match (self.state, self.exit) {
            ("exited", Some(status)) => format!("exit {status}"),
            (state, _) => state.replace('-', " "),
        };
        let marks = [(self.out_of_memory, ", out of memory"), (self.alert, ", wants you")];
        marks.iter().filter(|(is_due, _)| *is_due).fold(status, |status, (_, mark)| status + mark)
    }
}

/// The value of `--run`.
pub fn number(line: &Line) -> Result<Option<u64>> {
    let parse = |text: &str| {
        text.parse().map_err(|_| {
            Failure::usage(format!("--run takes a run's number, not {text:?}"))
                .action("`brig report` lists them")
        })
    };
    line.value(&flags::RUN_NUMBER).map(parse).transpose()
}
