//! Converts between a command's exit and the end that its run's record holds.

use std::time::Duration;

use brig_runtime::exec::{Event, Exit, ProcessEvents};
use brig_state::runs::{End, Outcome, RunWriter};
use jiff::Timestamp;

pub(crate) fn end(exit: &Exit, ran_out_of_memory: bool) -> End {
    let outcome = match exit {
        Exit::Status(status) => Outcome::Exited(*status),
        Exit::NotStarted { status, cause } => {
            Outcome::NotStarted { status: *status, cause: cause.clone() }
        }
        Exit::TimedOut => Outcome::TimedOut,
        Exit::Lost | Exit::Detached => Outcome::Lost,
    };
    End { ended: Timestamp::now(), outcome, ran_out_of_memory, warnings: Vec::new() }
}

/// Converts a recorded outcome to the exit that a caller attached to the command would have seen.
pub fn exit(outcome: Outcome) -> Exit {
    match outcome {
        Outcome::Exited(status) => Exit::Status(status),
        Outcome::NotStarted { status, cause } => Exit::NotStarted { status, cause },
        Outcome::TimedOut => Exit::TimedOut,
        Outcome::Lost => Exit::Lost,
    }
}

/// Passes on a command's events, and writes the last of them to the run's record.
pub(crate) struct Recorded {
    pub events: Box<dyn ProcessEvents>,
    pub record: Option<RunWriter>,
    pub ran_out_of_memory: bool,
}

impl ProcessEvents for Recorded {
    fn next(&mut self, timeout: Duration) -> Option<Event> {
        let event = self.events.next(timeout)?;
        self.ran_out_of_memory |= matches!(event, Event::OutOfMemory);
        if let Event::Ended(exit) = &event
            && let Some(record) = self.record.take()
        {
            record.end(&end(exit, self.ran_out_of_memory));
        }
        Some(event)
    }
}
