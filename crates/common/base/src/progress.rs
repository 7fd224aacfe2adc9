//! How a library tells a waiting person what it is doing, without printing.

use std::time::Duration;

use crate::failure::Reason;
use crate::{Failure, Notice, Result};

/// How often code that waits checks whether it has been cancelled.
pub const TICK: Duration = Duration::from_millis(100);

/// Receives what a long operation has to tell, or ask, the person who is waiting for it.
pub trait Progress {
    /// Says which stage of the work has begun.
    fn stage(&self, text: &str);
    /// As [`Progress::stage`], for a stage that may take minutes, so that it gets a line in a log too.
    fn announce(&self, text: &str);
    /// Tells the user something that is not a stage of the work.
    fn remark(&self, notice: Notice);
    /// Passes on a tool's own output, which is shown under `--verbose`.
    fn detail(&self, text: &str);
    /// Asks a yes-or-no question. Returns nothing when there is nobody to ask.
    fn confirm(&self, question: &str) -> Option<bool>;

    /// Whether the caller wants the work given up. A start then fails, and takes back what it has made.
    fn is_cancelled(&self) -> bool {
        false
    }

    /// Fails, with [`Reason::Cancelled`], once the work is to be given up.
    fn check_cancelled(&self) -> Result<()> {
        if self.is_cancelled() {
            Err(Failure::general("it was cancelled").because(Reason::Cancelled))
        } else {
            Ok(())
        }
    }
}

/// A [`Progress`] that shows nothing and answers no question, for work that nobody watches.
pub struct Silent;

impl Progress for Silent {
    fn stage(&self, _: &str) {}
    fn announce(&self, _: &str) {}
    fn remark(&self, _: Notice) {}
    fn detail(&self, _: &str) {}
    fn confirm(&self, _: &str) -> Option<bool> {
        None
    }
}
