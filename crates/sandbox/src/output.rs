//! Keeps the end of a command's output, to show if the command fails.

use std::time::{Duration, Instant};

use brig_base::progress::{Progress, TICK};
use brig_base::text::printable;
use brig_runtime::exec::{Control, Event, Exit, Process};

const MAX_BYTES: usize = 16 << 10;
const MAX_LINES: usize = 40;

/// The last bytes that a command has written.
#[derive(Default)]
pub struct Tail(Vec<u8>);

impl Tail {
    /// Runs a command with no input to its end, and passes its output to `on_output`. Returns the reason as
    /// an error unless it exits 0 within `limit`.
    pub fn follow(
        &mut self,
        mut process: Process,
        limit: Option<Duration>,
        progress: &dyn Progress,
        on_output: &dyn Fn(&str),
    ) -> Result<(), String> {
        process.input.control(Control::CloseStdin);
        let began = Instant::now();
        let mut memory = "";
        while limit.is_none_or(|limit| began.elapsed() < limit) {
            progress.check_cancelled().map_err(|failure| failure.notice.text)?;
            match process.events.next(TICK) {
                Some(Event::Output(_, bytes)) => {
                    on_output(&String::from_utf8_lossy(&bytes));
                    self.0.extend(bytes);
                    self.0.drain(..self.0.len().saturating_sub(MAX_BYTES));
                }
                Some(Event::Stalled(notice)) => on_output(&notice.text),
                Some(Event::OutOfMemory) => memory = ", out of memory",
                Some(Event::Ended(Exit::Status(0))) => return Ok(()),
                Some(Event::Ended(Exit::Status(status))) => {
                    return Err(format!("it exited {status}{memory}"));
                }
                Some(Event::Ended(Exit::NotStarted { cause, .. })) => return Err(cause),
                Some(Event::Ended(_)) => return Err("its sandbox stopped".into()),
                Some(Event::Suspended) | None => {}
            }
        }
        Err("the guest has not answered".into())
    }

    /// The last lines of the output, as they would look on a terminal.
    pub fn lines(&self) -> Vec<String> {
        let lines = Vec::from_iter(visible_lines(&String::from_utf8_lossy(&self.0)));
        lines[lines.len().saturating_sub(MAX_LINES)..].into()
    }
}

/// The lines that are not blank, each as a terminal would leave it after a progress bar.
pub fn visible_lines(text: &str) -> impl Iterator<Item = String> {
    let lines = text.lines().filter_map(|line| line.trim_end().rsplit('\r').next());
    lines.map(printable).filter(|line| !line.trim().is_empty())
}
