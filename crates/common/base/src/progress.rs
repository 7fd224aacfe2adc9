//! How a library tells a waiting person what it is doing, without printing.

use std::time::Duration;

use crate::failure::Reason;
use crate::{Failure, Notice, Result};

/// How often a wait looks whether it has been cancelled.
pub const TICK: Duration = Duration::from_millis(100);

/// Shown to a person who is waiting.
pub trait Progress {
    fn stage(&self, text: &str);
    /// A stage that may take minutes, so that a log has a line for it too.
    fn announce(&self, text: &str);
    fn remark(&self, notice: Notice);
    /// A tool's own output, for `--verbose`.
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

/// For work that nobody watches.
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
